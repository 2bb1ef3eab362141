"""Chat with a compiled model: python examples/generate.py DIR"""

import sys

import gqa_compiler


def chat(folder: str) -> None:
    generator = gqa_compiler.TextGenerator(gqa_compiler.load(folder))
    messages = []
    print("Type a message. Ctrl-D ends the chat.", file=sys.stderr)
    for line in sys.stdin:
        messages.append({"role": "user", "content": line.strip()})
        stream = generator.stream(messages)  # earlier turns are still in the cache
        for piece in stream:
            print(piece, end="", flush=True)
        print()
        messages.append({"role": "assistant", "content": stream.finish().text})


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    chat(sys.argv[1])

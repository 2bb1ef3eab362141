"""Names a step of a language model by its new and its cached tokens."""


def phase(new: int, past: int) -> str:
    return "decode" if new == 1 else "chunk" if past else "prefill"


def describe_step(new: int, past: int) -> str:
    tokens = "1 token" if new == 1 else f"{new} tokens"
    return f"{phase(new, past)}, {tokens}" + (f" after {past}" if past else "")

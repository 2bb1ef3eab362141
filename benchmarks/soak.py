"""Sends a mix of good, abandoned, oversized and malformed requests to `gqac serve` on loopback.

It fails unless each got the status that it should, every block ends free, and the server's memory
stays flat after the first quarter. The model is a small random one, with a cache so small that
replies are evicted.

    python benchmarks/soak.py
"""

from __future__ import annotations

import argparse
import http.client
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import onnx
from prometheus_client.parser import text_string_to_metric_families
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import gqa_compiler
from gqa_compiler.demo.tiny_llama import tiny_llama
from gqa_compiler.server.limits import MAX_BODY_BYTES

CONTEXT, CACHE_BYTES, FLAT_BYTES = 256, 1 << 20, 16 << 20
TEMPLATE = "{% for m in messages %}{{ m.role }}:{{ m.content }}</s>{% endfor %}assistant:"
# Each kind of request, its share, and the status that it must get. None is for a client that left.
KINDS = {
    "whole": (4, 200),
    "streamed": (4, 200),
    "schema": (2, 200),
    "left while waiting": (2, None),
    "left in the stream": (2, None),
    "left in the body": (1, None),
    "oversized": (1, 413),
    "past the context": (1, 400),
    "broken JSON": (1, 400),
    "unknown parameter": (1, 400),
    "bad schema": (1, 400),
}


def compile_model(folder: Path) -> Path:
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: n for n, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["</s>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"eos_token": "</s>", "chat_template": TEMPLATE, "model_max_length": CONTEXT}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    onnx.save(tiny_llama(context=CONTEXT), folder / "model.onnx")
    gqa_compiler.compile(folder, folder / "build")
    return folder / "build"


def body_of(kind: str, rng: random.Random) -> bytes:
    letters = {"oversized": MAX_BODY_BYTES, "past the context": 200_000}.get(kind)
    text = "word " * (letters // 5) if letters else rng.randbytes(rng.randint(1, 50)).hex()
    body: dict[str, Any] = {
        "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": text}],
        "max_tokens": CONTEXT if kind.startswith("left") else rng.randint(1, 60),
        "stream": "stream" in kind,
        "n": rng.choice([1, 1, 2]),
        "logprobs": rng.random() < 0.2,
        "stop": rng.choice([None, "ab"]),
    }
    if "schema" in kind:
        schema = {"type": "string" if kind == "schema" else "?", "maxLength": rng.randint(1, 99)}
        body["response_format"] = {"type": "json_schema", "json_schema": {"schema": schema}}
    if kind == "unknown parameter":
        body["beams"] = 2
    return json.dumps(body).encode()[: -9 if kind == "broken JSON" else None]


def ask(address: str, number: int) -> tuple[str, bool]:
    """Returns the request's kind, and whether it went as it should."""
    rng = random.Random(number)
    (kind,) = rng.choices(list(KINDS), [share for share, _ in KINDS.values()])
    body = body_of(kind, rng)
    headers = {"Content-Type": "application/json", "Content-Length": str(len(body))}
    with closing(http.client.HTTPConnection(address, timeout=120)) as connection:
        sent = body[:20] if kind == "left in the body" else body
        connection.request("POST", "/v1/chat/completions", sent, headers)
        if kind in ("left while waiting", "left in the body"):
            time.sleep(rng.random() / 50)
            return kind, True
        with connection.getresponse() as response:
            if kind == "left in the stream":
                return kind, all(response.readline() for _ in range(4))
            text = response.read()
    if response.status != KINDS[kind][1]:
        return kind, False
    if kind == "streamed":
        return kind, text.endswith(b"data: [DONE]\n\n")
    return kind, ("choices" if response.status == 200 else "error") in json.loads(text)


def metrics_at_rest(address: str) -> dict[str, float]:
    for _ in range(100):
        time.sleep(0.1)
        with closing(http.client.HTTPConnection(address, timeout=120)) as connection:
            connection.request("GET", "/metrics")
            families = text_string_to_metric_families(connection.getresponse().read().decode())
        values = {sample.name: sample.value for family in families for sample in family.samples}
        if values["gqac_running"] == values["gqac_waiting"] == 0:
            return values
    sys.exit("Replies still run after their clients have left.")


def soak(address: str, requests: int, clients: int) -> None:
    outcomes, memory = Counter[tuple[str, bool]](), []
    with ThreadPoolExecutor(clients) as pool:
        for quarter in range(4):
            outcomes.update(pool.map(partial(ask, address), range(quarter, requests, 4)))
            values = metrics_at_rest(address)
            memory.append(values["process_resident_memory_bytes"])
            print(
                f"{outcomes.total()} requests: {memory[-1] / 2**20:.1f} MiB, "
                f"{values['gqac_free_blocks']:.0f} of {values['gqac_blocks']:.0f} blocks free, "
                f"{values['gqac_generated_tokens_total']:.0f} tokens, "
                f"{values['gqac_evictions_total']:.0f} evictions, "
                f"{values['process_open_fds']:.0f} open files",
                flush=True,
            )
            if values["gqac_free_blocks"] != values["gqac_blocks"]:
                sys.exit("Some blocks were not freed.")
    print(", ".join(f"{outcomes[kind, True]} {kind}" for kind in KINDS))
    if wrong := {kind: count for (kind, is_right), count in outcomes.items() if not is_right}:
        sys.exit(f"Wrong answers: {wrong}")
    if memory[-1] - memory[0] > FLAT_BYTES:
        sys.exit("Memory grew.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--requests", type=int, default=2000)
    parser.add_argument("--clients", type=int, default=16)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "gqa_compiler", "serve", str(compile_model(Path(folder)))]
        command += ["--port=0", "--threads=1", f"--cache-bytes={CACHE_BYTES}"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            assert server.stderr is not None
            if not (first := server.stderr.readline()).startswith("Serving"):
                sys.exit(first)
            with ThreadPoolExecutor(1) as reader:
                log = reader.submit(server.stderr.read)
                try:
                    soak(urlsplit(first.split()[-1]).netloc, arguments.requests, arguments.clients)
                finally:
                    server.terminate()
    if server.returncode or log.result():
        sys.exit(f"The server ended with status {server.returncode}.\n{log.result()}")


if __name__ == "__main__":
    main()

"""Times many users of one generator, interleaved with onnxruntime-genai. Prints Markdown.

All users arrive at once, with prompts that no earlier round had, and every reply is greedy and runs
to its limit. Tokens per second count the replies' tokens over the whole time, prompts included.

    python benchmarks/generation.py smollm2-int4 build/
    python benchmarks/generation.py llama-1b build/ --users 64 --random-prompts 32 1024 \\
        --new 32 256 --engine llama-1b-paged
"""

from __future__ import annotations

import argparse
import http.client
import itertools
import json
import multiprocessing
import statistics
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from markdown_table import print_header, print_row

import gqa_compiler
from gqa_compiler import TextGenerator
from gqa_compiler.generation.messages import checked_conversation
from gqa_compiler.generation.text import TextCodec

GENAI_BATCH = 32  # its limit
TOPICS = [
    "tides",
    "bread",
    "chess openings",
    "volcanoes",
    "the violin",
    "bees",
    "old maps",
    "sleep",
]


@dataclass(frozen=True)
class User:
    text: str | None
    prompt: list[int]
    new: int


Marks = list[list[float]]  # when each user got each token; empty where replies come whole


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("model", type=Path, help="a folder from genai's builder")
    add("artifact", type=Path, help="its compiled form")
    add("--engine", type=Path, help="its paged export, to time genai's Engine too")
    add("--users", type=int, default=8)
    add("--new", type=int, nargs="+", default=[96], help="a reply's tokens, or their range")
    add("--random-prompts", type=int, nargs=2, help="a range of lengths; by default, questions")
    add("--http", action="store_true", help="time the server too, which needs the serve extra")
    add("--threads", type=int, default=2)
    add("--rounds", type=int, default=3)
    return parser.parse_args()


def make_users(arguments: argparse.Namespace, codec: TextCodec | None, turn: int) -> list[User]:
    """Every turn has the same lengths."""
    lengths, contents, users = np.random.default_rng(0), np.random.default_rng(turn), []
    for topic in itertools.islice(itertools.cycle(TOPICS), arguments.users):
        new = int(lengths.integers(arguments.new[0], arguments.new[-1] + 1))
        if codec is None:
            length = lengths.integers(*arguments.random_prompts, endpoint=True)
            users.append(User(None, contents.integers(100, 20000, length).tolist(), new))
        else:
            text = f"{contents.integers(1000, 9999)}. Write an essay about {topic}."
            users.append(User(text, codec.encode_chat(checked_conversation(text)), new))
    return users


def our_batch(generator: TextGenerator, users: list[User]) -> Marks:
    if users[0].text and len({user.new for user in users}) == 1:
        generator.generate_batch([user.text or "" for user in users], max_tokens=users[0].new)
    else:
        for request in [generator.submit(user.prompt, max_tokens=user.new) for user in users]:
            request.wait()
    return []


def our_threads(generator: TextGenerator, users: list[User], *, stream: bool) -> Marks:
    def ask(user: User) -> list[float]:
        if stream:
            tokens = generator.stream_tokens(user.prompt, max_tokens=user.new)
            return [time.perf_counter() for _ in tokens]
        if user.text:
            generator.generate(user.text, max_tokens=user.new)
        else:
            generator.submit(user.prompt, max_tokens=user.new).wait()
        return []

    with ThreadPoolExecutor(len(users)) as pool:
        return list(filter(None, pool.map(ask, users)))


def our_notified(generator: TextGenerator, users: list[User]) -> Marks:
    """As a server reads: with no thread for each user."""

    def mark(own: list[float]) -> None:
        own.append(time.perf_counter())

    marks: Marks = [[] for _ in users]
    requests = [
        generator.submit(user.prompt, max_tokens=user.new, notify=partial(mark, own))
        for user, own in zip(users, marks, strict=True)
    ]
    for request in requests:
        request.wait()
    return marks


def http_sides(generator: TextGenerator, stack: ExitStack) -> dict[str, Callable[..., Marks]]:
    """A server on loopback, with its clients in another process on the same cores."""
    from gqa_compiler.server import listener
    from gqa_compiler.server.app import create_app

    socket = listener.listen("127.0.0.1", 0)
    address, server = socket.getsockname(), listener.new_server(create_app(generator, "model"))
    threading.Thread(target=server.run, args=[[socket]]).start()
    stack.callback(setattr, server, "should_exit", True)
    clients = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))

    def side(users: list[User], stream: bool) -> Marks:
        return clients.submit(http_clients, address, users, stream).result()

    return {"HTTP": partial(side, stream=False), "HTTP, streaming": partial(side, stream=True)}


def http_clients(address: tuple[str, int], users: list[User], stream: bool) -> Marks:
    """Only first tokens are marked, because later ones share chunks."""

    def ask(user: User) -> list[float]:
        body: dict[str, Any] = {"max_tokens": user.new, "temperature": 0, "stream": stream}
        body["stream_options"] = {"include_usage": True} if stream else None
        if user.text:
            path, body["messages"] = "chat/completions", [{"role": "user", "content": user.text}]
        else:
            path, body["prompt"] = "completions", user.prompt
        marks, last = [], {}
        with closing(http.client.HTTPConnection(*address)) as connection:
            headers = {"Content-Type": "application/json"}
            connection.request("POST", f"/v1/{path}", json.dumps(body), headers)
            for line in connection.getresponse():
                if line.startswith((b"{", b"data: {")):
                    last = json.loads(line.removeprefix(b"data: "))
                    if stream and not marks and "role" not in last["choices"][0].get("delta", {}):
                        marks.append(time.perf_counter())
        assert last["usage"]["completion_tokens"] == user.new, last
        return marks

    with ThreadPoolExecutor(len(users)) as pool:
        return list(filter(None, pool.map(ask, users)))


def genai_batch(og: Any, model: Any, padding: int, users: list[User]) -> Marks:
    """Padded to the longest prompt, and run until the longest reply is complete."""
    if len(users) > GENAI_BATCH:
        parts = users[:GENAI_BATCH], users[GENAI_BATCH:]
        return [own for part in parts for own in genai_batch(og, model, padding, part)]
    prompts = np.full((len(users), max(len(user.prompt) for user in users)), padding, np.int32)
    for row, user in zip(prompts, users, strict=True):
        row[: len(user.prompt)] = user.prompt
    steps, options = max(user.new for user in users), og.GeneratorParams(model)
    length = prompts.shape[1] + steps
    options.set_search_options(
        batch_size=len(users), min_length=length, max_length=length, do_sample=False
    )
    generator, marks = og.Generator(model, options), []
    generator.append_tokens(prompts)
    for _ in range(steps):
        generator.generate_next_token()
        generator.get_next_tokens()
        marks.append(time.perf_counter())
    return [marks[: user.new] for user in users]


def genai_engine(og: Any, engine: Any, users: list[User]) -> Marks:
    marks: dict[Any, list[float]] = {}
    for user in users:
        session = og.RequestOptions()
        session.set_max_session_tokens(len(user.prompt) + user.new)
        request = engine.create_request(options=session)
        turn = og.TurnOptions(request)
        turn.set_do_sample(False)
        turn.set_min_generated_tokens(user.new)
        turn.set_max_generated_tokens(user.new)
        request.begin_turn(np.array(user.prompt, np.int32), turn)
        marks[request] = []
    events, flags = engine.create_event_buffer(4 * len(users)), og.EngineEventFlags
    while engine.has_pending_requests():
        for event in engine.run(events):
            if event.flags & flags.FAILED:
                raise RuntimeError(f"genai's Engine failed: {event.error_code}")
            if event.flags & flags.TOKEN:
                marks[event.request].append(time.perf_counter())
            if event.flags & flags.TURN_FINISHED:
                event.request.close()
    return list(marks.values())


def genai_sides(arguments: argparse.Namespace, target: str) -> dict[str, Callable[..., Marks]]:
    if target == "cuda":
        with suppress(ImportError):
            __import__("torch")  # loads cuBLAS and cuDNN for ONNX Runtime
    og = __import__("onnxruntime_genai")

    def load(folder: Path) -> Any:
        config, session = og.Config(str(folder)), {"intra_op_num_threads": arguments.threads}
        config.overlay(json.dumps({"model": {"decoder": {"session_options": session}}}))
        if target == "cuda" and folder != arguments.engine:  # it cannot capture a batch of prompts
            config.set_provider_option("cuda", "enable_cuda_graph", "0")
        return og.Model(config)

    settings = json.loads((arguments.model / "genai_config.json").read_text())["model"]
    batch = partial(genai_batch, og, load(arguments.model), settings["pad_token_id"])
    if arguments.engine is None:
        return {"genai's batch": batch}
    engine = partial(genai_engine, og, og.Engine(load(arguments.engine)))
    return {"genai's batch": batch, "genai's Engine": engine}


def percentiles(seconds: list[float]) -> str:
    if not seconds:
        return ""
    return " / ".join(f"{value * 1e3:.1f}" for value in np.percentile(seconds, [50, 99]))


def main(stack: ExitStack) -> None:
    arguments = parse_arguments()
    model = gqa_compiler.load(arguments.artifact, threads=arguments.threads)
    codec = None if arguments.random_prompts else TextCodec(model.folder, model.companions)
    generator = TextGenerator(model, max_batch=arguments.users)
    generator.end_tokens = frozenset()
    peers = genai_sides(arguments, model.manifest.target)
    sides = peers | {
        "`generate_batch`": partial(our_batch, generator),
        "A thread each": partial(our_threads, generator, stream=False),
        "A thread each, streaming": partial(our_threads, generator, stream=True),
        "`submit` with `notify`": partial(our_notified, generator),
    }
    if arguments.http:
        sides |= http_sides(generator, stack)
    rates, firsts, gaps = ({name: list[float]() for name in sides} for _ in range(3))
    turns = itertools.product(range(arguments.rounds + 1), sides.items())
    for turn, (round_number, (name, side)) in enumerate(turns):
        users = make_users(arguments, codec, turn)
        time.sleep(0.1)  # until the other side's threads have stopped spinning
        started = time.perf_counter()
        marks = side(users)
        if round_number:  # the first one warms up
            rates[name].append(sum(user.new for user in users) / (time.perf_counter() - started))
            firsts[name] += [own[0] - started for own in marks]
            gaps[name] += [b - a for own in marks for a, b in itertools.pairwise(own)]

    best_peer = max(statistics.median(rates[name]) for name in peers)
    latencies = ["First token, ms: median / 99%", "Between tokens, ms"]
    print_header(f"{arguments.users} users", "Tokens a second", "Against genai", *latencies)
    for name in sides:
        rate = statistics.median(rates[name])
        cells = f"{rate:,.0f}", f"{rate / best_peer:.2f}×"  # noqa: RUF001
        print_row(name, *cells, percentiles(firsts[name]), percentiles(gaps[name]))


if __name__ == "__main__":
    with ExitStack() as cleanup:
        main(cleanup)

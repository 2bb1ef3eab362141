"""Runs jobs on the servers of a TVM RPC tracker. A lost server's job goes to another."""

from __future__ import annotations

import shutil
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from tempfile import TemporaryDirectory
from typing import Any

from tvm import rpc

from gqa_compiler.support.errors import GqaError
from gqa_compiler.support.progress import Progress
from gqa_compiler.tuning.measure.jobs import Job, Outcome
from gqa_compiler.tuning.measure.rpc_server import (
    ANSWER,
    CONNECT_SECONDS,
    JOB,
    MEASURE,
    in_background,
    tracker_address,
)
from gqa_compiler.tuning.measure.worker import CallFailedError

_ATTEMPTS = 3
_POLL_SECONDS = 0.1
_LOST = (OSError, RuntimeError)  # TimeoutError is an OSError


class _Session:
    def __init__(self, remote: Any) -> None:
        self._remote, self._uploaded = remote, set[str]()
        try:
            self._measure = remote.get_function(MEASURE)
        except AttributeError:
            raise GqaError(
                "An RPC server cannot measure. Start it with `gqac rpc server`."
            ) from None

    def run(self, job: Job, timeout: float) -> Outcome | str:
        for folder in job.artifacts:
            if folder.name not in self._uploaded:
                with TemporaryDirectory() as scratch:
                    self._remote.upload(
                        shutil.make_archive(f"{scratch}/{folder.name}", "zip", folder)
                    )
                self._uploaded.add(folder.name)
        there = replace(job, artifacts=[Path(folder.name) for folder in job.artifacts])
        return ANSWER.validate_json(str(self._measure(JOB.dump_json(there).decode(), timeout)))


class RpcRunner:
    """Holds its sessions for the whole run, since each keeps a warm worker and its inputs."""

    def __init__(self, tracker: str, key: str, timeout: float, progress: Progress) -> None:
        self._name, self._address = tracker, tracker_address(tracker)
        self._key, self._timeout, self._progress = key, timeout, progress
        self._idle: SimpleQueue[_Session] = SimpleQueue()
        self._held = 0
        self._lock = threading.Lock()

    def slots(self) -> int:
        with suppress(*_LOST):  # sessions outlive their tracker
            servers = self._ask(lambda tracker: tracker.summary())["server_info"]
            return max(sum(server["key"] == f"server:{self._key}" for server in servers), 1)
        return max(self._held, 1)

    def run(self, job: Job) -> Outcome:
        for _ in range(_ATTEMPTS):
            session = self._take()
            try:
                call = partial(session.run, job, self._timeout)
                answer = in_background(call, 2 * self._timeout + CONNECT_SECONDS)
            except _LOST as error:
                cause = str(error).strip().rpartition("\n")[2] or "it does not answer"
                self._progress(f"Lost an RPC server: {cause}")
                with self._lock:
                    self._held -= 1
                continue
            self._idle.put(session)
            if isinstance(answer, str):
                raise CallFailedError(answer)
            return answer
        raise CallFailedError(f"{_ATTEMPTS} RPC servers were lost while running it")

    def close(self) -> None:
        while not self._idle.empty():
            self._idle.get()

    def _take(self) -> _Session:
        deadline, cause = time.monotonic() + self._timeout, "Start one with `gqac rpc server`."
        while self._held or time.monotonic() < deadline:
            with suppress(Empty):
                return self._idle.get(timeout=_POLL_SECONDS)
            with self._lock:
                try:
                    if session := self._ask(self._request):
                        self._held += 1
                        return session
                except _LOST as error:
                    cause = str(error) or "The tracker does not answer."
        raise GqaError(
            f"No RPC server with the key {self._key!r} was free at {self._name} for "
            f"{self._timeout:g} s. {cause}"
        )

    def _request(self, tracker: Any) -> _Session | None:
        """Asks first, because a request waits for ever."""
        is_free = tracker.summary()["queue_info"].get(self._key, {}).get("free")
        return _Session(tracker.request(self._key, max_retry=1)) if is_free else None

    def _ask(self, question: Callable[[Any], Any]) -> Any:
        return in_background(lambda: question(rpc.connect_tracker(*self._address)), CONNECT_SECONDS)

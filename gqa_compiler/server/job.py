"""One HTTP request's replies, between the event loop and the thread that runs the steps."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Sequence

from gqa_compiler.generation.generator import TextGenerator
from gqa_compiler.generation.stream import Completion, Delta, TextStream
from gqa_compiler.server.parameters import Object

# Tokens that come faster are sent together, since each write takes the interpreter from the steps.
# All jobs wait for the same ticks, so that one wake-up serves them all.
_TICK_SECONDS = 0.04
Update = tuple[int, Delta, Completion | None]


class Job:
    def __init__(self) -> None:
        self._loop, self._news = asyncio.get_running_loop(), asyncio.Event()
        self._streams: list[TextStream] = []
        self._wants_tokens = False  # or else only the ends of replies
        self._ended = 0
        self.is_closed = False
        self.completions: list[Completion] = []

    async def start(self, generator: TextGenerator, choices: Sequence[Object]) -> None:
        """In a thread, because templates, tokenizers and grammars can take a while."""

        def submit() -> None:
            for options in choices:
                if not self.is_closed:
                    self._streams.append(generator.stream(**options, notify=self._notify))
            if self.is_closed:
                self.close()

        await asyncio.to_thread(submit)

    def close(self) -> None:
        """Cancels what still runs, which frees its blocks."""
        self.is_closed = True
        streams, self._streams = self._streams, []
        for stream in streams:
            stream.cancel()
        self._loop.call_soon_threadsafe(self._news.set)

    async def wait(self) -> None:
        """Until `completions` has them all, or the job is closed."""
        streams = self._streams
        while not self.is_closed and not all(stream.done for stream in streams):
            await self._news.wait()
            self._news.clear()
        if not self.is_closed:
            self.completions = list(map(TextStream.finish, streams))

    async def updates(self) -> AsyncIterator[list[Update]]:
        """What each choice has added. Its last update has its completion."""
        unread, ends = dict(enumerate(self._streams)), {}
        while unread and not self.is_closed:
            self._news.clear()
            self._wants_tokens = True
            updates: list[Update] = []
            for index, stream in list(unread.items()):
                while (delta := stream.take()).tokens:
                    updates.append((index, delta, None))
                if stream.is_read:
                    ends[index] = unread.pop(index).finish()
                    updates.append((index, delta, ends[index]))
            if updates:
                self._wants_tokens = False
                tick = self._loop.time() // _TICK_SECONDS + 1
                self._loop.call_at(tick * _TICK_SECONDS, self._news.set)
                yield updates
            if unread:
                await self._news.wait()
        self.completions = [ends[index] for index in sorted(ends)]

    def _notify(self) -> None:
        ended = sum(stream.done for stream in self._streams)
        if self._wants_tokens or ended != self._ended:
            self._wants_tokens, self._ended = False, ended
            self._loop.call_soon_threadsafe(self._news.set)

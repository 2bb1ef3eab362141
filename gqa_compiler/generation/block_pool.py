"""Which blocks of a paged cache are in use, and what the others still hold."""

from __future__ import annotations

from collections import OrderedDict


class BlockPool:
    """Counts each block's users. A published block outlives them, until its room is needed."""

    def __init__(self) -> None:
        self.touched = 0  # the blocks from here on have never been used
        self._users: list[int] = []
        self._empty: list[int] = []  # a stack, so that memory that was touched is used first
        self._cached: OrderedDict[int, None] = OrderedDict()  # no users; the longest unused first
        self._by_key: dict[bytes, int] = {}
        self._keys: dict[int, bytes] = {}

    @property
    def size(self) -> int:
        return len(self._users)

    @property
    def free(self) -> int:
        return len(self._empty) + len(self._cached)

    @property
    def cached(self) -> int:
        return len(self._cached)

    def __contains__(self, key: bytes) -> bool:
        return key in self._by_key

    def grow(self, size: int) -> None:
        self._empty[:0] = range(size - 1, self.size - 1, -1)
        self._users += [0] * (size - self.size)

    def allocate(self) -> int:
        if self._empty:
            block = self._empty.pop()
        else:
            block, _ = self._cached.popitem(last=False)
            self.withdraw(block)
        self._users[block] = 1
        self.touched = max(self.touched, block + 1)
        return block

    def share(self, key: bytes) -> int:
        block = self._by_key[key]
        self._users[block] += 1
        self._cached.pop(block, None)
        return block

    def publish(self, block: int, key: bytes) -> None:
        """Of two blocks with one content, the one that is in use is kept."""
        if (twin := self._by_key.get(key)) is not None:
            if self._users[twin]:
                return
            self.withdraw(twin)
            del self._cached[twin]
            self._empty.append(twin)
        self._by_key[key], self._keys[block] = block, key

    def withdraw(self, block: int) -> None:
        del self._by_key[self._keys.pop(block)]

    def release(self, block: int) -> None:
        self._users[block] -= 1
        if self._users[block]:
            return
        if block in self._keys:
            self._cached[block] = None
        else:
            self._empty.append(block)

"""weights.bin: each distinct constant once, aligned, ready to be mapped into memory."""

from __future__ import annotations

from typing import BinaryIO

import numpy as np

from gqa_compiler.artifact.manifest import WEIGHTS_FILE
from gqa_compiler.ops import Stored
from gqa_compiler.weights import WeightTable

FILE_NAME = WEIGHTS_FILE
ALIGNMENT = 256


class WeightsFile:
    def __init__(self, table: WeightTable, file: BinaryIO) -> None:
        self._table, self._file = table, file
        self._offsets: dict[Stored, int] = {}

    @property
    def size(self) -> int:
        return self._file.tell()

    def offset(self, weight: Stored) -> int:
        """Writes the weight if it is new."""
        if weight not in self._offsets:
            self._offsets[weight] = self.size
            for piece in self._table.pieces(weight):
                self._file.write(np.ascontiguousarray(piece).reshape(-1).view(np.uint8).data)
            self._file.write(bytes(-self.size % ALIGNMENT))
        return self._offsets[weight]

"""A state of the online softmax that a loop updates."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

from tvm import tirx
from tvm.ir import Expr

from gqa_compiler.attention.softmax import Softmax, State
from gqa_compiler.schedules.common.emit import Variable, let


class RunningState:
    def __init__(self, softmax: Softmax, first: State) -> None:
        self._softmax, self._variables = softmax, [Variable(x) for x in first.values]

    def get(self) -> State:
        return State.of([x.get() for x in self._variables])

    def set(self, state: State) -> None:
        for variable, value in zip(self._variables, state.values, strict=True):
            variable.set(value)

    def merge(self, *others: State) -> None:
        self.set(self._softmax.merge([self.get(), *others]))

    def merge_splits(
        self, read: Callable[[Expr], State], wanted: Iterable[Expr], count: Expr
    ) -> None:
        """Of `count` splits. All loads are in flight at once, so those past the end are masked."""
        states = []
        for split in wanted:
            state = read(let(tirx.min(split, count - 1)))
            states.append(
                replace(state, row_max=let(self._softmax.masked(state.row_max, split < count)))
            )
        self.merge(*states)

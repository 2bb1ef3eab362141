"""How an entry function is called, and what is checked before it runs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from tvm import tirx
from tvm.ir import Expr, Var
from tvm.sym import Analyzer

from gqa_compiler.artifact.manifest import TensorInfo
from gqa_compiler.ir.decoder import IDS, LOGITS
from gqa_compiler.ir.extents import MAX_SIZE, expression
from gqa_compiler.support.faults import Fault


@dataclass(frozen=True)
class Requirement:
    """A fault that the inputs' sizes are checked for before anything runs."""

    subject: str
    fault: Fault


def too_large(symbol: Var) -> Fault:
    return Fault(tirx.any(symbol > MAX_SIZE, symbol < -MAX_SIZE), "{} is too large", (symbol,))


@dataclass
class Interface:
    """What a Relax function cannot say about how it is called."""

    inputs: list[TensorInfo] = field(default_factory=list)  # the function's parameters
    outputs: list[TensorInfo] = field(default_factory=list)
    # Symbols that are read from an input's data: the input's index and the element's.
    elements: dict[Var, tuple[int, int]] = field(default_factory=dict)
    # Derived sizes. Each formula uses only earlier symbols.
    formulas: dict[Var, Expr] = field(default_factory=dict)
    # 1 unless the presents are written into their pasts.
    copies_cache: Var = field(default_factory=lambda: Var("copies_cache", "int64"))
    # Symbols that the file leaves open, but that can have only one value.
    derived: dict[Var, int] = field(default_factory=dict)
    requirements: list[Requirement] = field(default_factory=list)
    caches: dict[str, str] = field(default_factory=dict)  # as in Signature
    growing: list[str] = field(default_factory=list)
    states: list[str] = field(default_factory=list)
    last_token: Var | None = None  # 1 asks for the last position's logits only

    @property
    def is_language_model(self) -> bool:
        inputs, outputs = ({info.name for info in side} for side in (self.inputs, self.outputs))
        return IDS in inputs and LOGITS in outputs

    def first_broken(self, sizes: Mapping[Var, int]) -> Requirement | None:
        """The first requirement that does not follow from these values of the symbols."""
        analyzer = Analyzer()
        for symbol, size in [*sizes.items(), *self.formulas.items()]:
            analyzer.bind(symbol, analyzer.simplify(expression(size)))
        broken = (
            x for x in self.requirements if not analyzer.can_prove(tirx.Not(x.fault.condition))
        )
        return next(broken, None)

"""The sealed operations on a graph's values, and the 64-bit integers among those values."""

from __future__ import annotations

from collections.abc import Callable

from tvm import ir, tirx
from tvm.ir import Expr, Var

from gqa_compiler.attention.arithmetic import retyped
from gqa_compiler.ir import values
from gqa_compiler.targets.webgpu.wgsl.dialect import Dialect, Kind
from gqa_compiler.targets.webgpu.wgsl.expressions import INFIX, Expressions, bare, kind_of
from gqa_compiler.targets.webgpu.wgsl.pairs import PAIR

_ON_PAIRS = {"Add": "add_pairs", "Sub": "subtract_pairs", "Mul": "multiply_pairs"}
_SINGLE = Kind("float32")


class Values(Expressions):
    """The `text` of a 64-bit value is the nearest 32-bit index. Its `pair` is exact."""

    def __init__(self, dialect: Dialect, emit: Callable[[str], None]) -> None:
        super().__init__(dialect, emit)
        self._pairs: dict[Var, str] = {}

    def bind(self, variable: Var, value: Expr) -> None:
        if self._is_pair(value):
            self._pairs[variable] = self.let(self.pair(value), variable.name)
        else:
            super().bind(variable, value)

    def text(self, x: Expr) -> str:
        if isinstance(x, Var | ir.TensorLoad | ir.Call) and self._is_pair(x):
            index = self._function("saturated", self.pair(x))
            return index if kind_of(x).is_signed else f"u32({index})"
        if isinstance(x, tirx.Cast):
            return self._cast(x)
        if values.operation_name(x) is None:
            return super().text(x)
        x = values.opened(x, values.operation)
        name = values.operation_name(x)
        return self.text(x) if name is None else self._operation(name, *values.operands_of(x))

    def _function(self, name: str, *arguments: str, signed: bool = False) -> str:
        return self.dialect.call(name + "_signed" * signed, 1, *map(bare, arguments))

    def _operation(self, name: str, *operands: Expr) -> str:
        kind, node = kind_of(operands[0]), values.plain(name, *operands)
        if name == values.LITERAL:  # with a name it may overflow, which a constant may not
            return self.let(self.text(node))
        if kind.bits == 64:
            return self._compared(name, *map(self.pair, operands), signed=kind.is_signed)
        if not kind.is_float:
            return self.text(node)
        sides = zip(("hide_left", "hide_right"), map(self.text, operands), strict=True)
        a, b = (self.let(self.dialect.call(hide, kind.lanes, bare(x))) for hide, x in sides)
        if name == "Mod":
            return self.dialect.call("remainder", kind.lanes, a, b)
        result = f"({a} {INFIX[type(node)]} {b})"
        if name not in values.COMPARISONS:
            return result
        return f"({result} & {self.dialect.call('are_numbers', kind.lanes, a, b)})"

    def _compared(self, name: str, a: str, b: str, *, signed: bool) -> str:
        if name == "EQ":
            return f"all({a} == {b})"
        below = self._function(
            "is_below", *((a, b) if name in ("LT", "GE") else (b, a)), signed=signed
        )
        return below if name in ("LT", "GT") else f"(!{below})"

    def _cast(self, x: tirx.Cast) -> str:
        value, source, kind = x.value, kind_of(x.value), kind_of(x)
        if source.element == "float16" and isinstance(value, tirx.Cast):
            single = self.text(value.value.astype(retyped(x, "float32")))
            half = self.dialect.call("nearest_half", kind.lanes, single)
            return self.dialect.converted(half, _SINGLE.times(kind.lanes), kind)
        if source.bits == 64 and kind.is_float:
            single = self._function("pair_as_float", self.pair(value), signed=source.is_signed)
            return self.dialect.converted(single, _SINGLE, kind)
        if kind.bits == 64 or not self._is_pair(value):
            return super().text(x)
        if kind.element == "bool":
            return f"any({self.pair(value)} != {PAIR}())"
        return self.dialect.converted(f"{self.pair(value)}.x", Kind("uint32"), kind)

    def _is_pair(self, x: Expr) -> bool:
        """Whether it may need more than one word, which no index does."""
        if not values.element_type(x).endswith("int64"):
            return False
        match x:
            case Var():
                return x in self._pairs
            case tirx.IntImm():
                return not -(2**31) <= x.value < 2**31
            case tirx.Cast():
                source = kind_of(x.value)
                return source.is_float or source.element == "uint32" or self._is_pair(x.value)
            case tirx.Add() | tirx.Sub() | tirx.Mul():  # as on an index that the user gave
                return self._is_pair(x.a) or self._is_pair(x.b)
        if choice := _choice(x):
            return any(map(self._is_pair, choice[1:]))
        return isinstance(x, ir.TensorLoad) or values.operation_name(x) is not None

    def pair(self, x: Expr) -> str:
        if values.operation_name(x) is not None:
            x = values.opened(x, values.operation)
        if (name := values.operation_name(x)) is not None:
            return self._of_pairs(name, *values.operands_of(x))
        if choice := _choice(x):
            condition, chosen, otherwise = choice
            return f"select({self.pair(otherwise)}, {self.pair(chosen)}, {self.text(condition)})"
        match x:
            case Var() if x in self._pairs:
                return self._pairs[x]
            case tirx.IntImm():
                return f"{PAIR}({x.value % 2**32}u, {(x.value >> 32) % 2**32}u)"
            case ir.TensorLoad():
                return self.arrays[x.source].load(self.position(*x.indices), 1)
            case tirx.Add() | tirx.Sub() | tirx.Mul():
                return self._of_pairs(type(x).__name__, x.a, x.b)
            case tirx.Let():
                self.bind(x.var, x.value)
                return self.pair(x.body)
            case tirx.Cast() if kind_of(x.value).bits == 64:
                return self.pair(x.value)
            case tirx.Cast() if kind_of(x.value).is_float:
                return self._function("float_as_pair", self.text(x.value.astype("float32")))
            case tirx.Cast() if not kind_of(x.value).is_signed:
                return f"{PAIR}(u32({self.text(x.value)}), 0u)"
        return self._function("extended", f"i32({bare(super().text(x))})")

    def _of_pairs(self, name: str, *operands: Expr) -> str:
        pairs, signed = list(map(self.pair, operands)), kind_of(operands[0]).is_signed
        if name == values.LITERAL:
            return pairs[0]
        if name in _ON_PAIRS:
            return self._function(_ON_PAIRS[name], *pairs)
        if name in ("Div", "Mod"):
            both = self._function("divide_pairs", *pairs, signed=signed)
            return f"{both}.{'xy' if name == 'Div' else 'zw'}"
        a, b = map(self.let, pairs)
        beyond = self._compared({"Max": "LT", "Min": "GT"}[name], a, b, signed=signed)
        return f"select({a}, {b}, {beyond})"


def _choice(x: Expr) -> list[Expr]:
    """The condition and both cases, or nothing."""
    if isinstance(x, tirx.Select):
        return [x.condition, x.true_value, x.false_value]
    return list(x.args) if isinstance(x, ir.Call) and x.op.name.endswith(".if_then_else") else []

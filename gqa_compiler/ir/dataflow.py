"""Reads and rewrites `main`, which is one dataflow block."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from tvm import IRModule, ir, relax, tirx
from tvm.ir import Expr, Var

from gqa_compiler.ir import ops
from gqa_compiler.ir.elementwise import computed
from gqa_compiler.ir.shapes import Size


def operands(value: Expr) -> Iterator[Expr]:
    """The variables that a binding reads."""
    if isinstance(value, Var):
        yield value
    elif isinstance(value, ir.Call | ir.Tuple):
        for child in value.args if isinstance(value, ir.Call) else value.fields:
            yield from operands(child)
    elif isinstance(value, ir.TupleGetItem):
        yield value.tuple_value


class Dataflow:
    def __init__(self, module: IRModule) -> None:
        self.function = module["main"]
        (block,) = self.function.body.blocks
        self.values: dict[Var, Expr] = {binding.var: binding.value for binding in block.bindings}
        self.users: dict[Var, set[Var]] = defaultdict(set)
        for variable, value in self.values.items():
            for operand in operands(value):
                self.users[operand].add(variable)
        self.outputs: list[Expr] = list(self.values[self.function.body.body].fields)
        self._builder = relax.BlockBuilder(module)
        self._bindings: list[relax.VarBinding] = []

    def op(self, variable: Expr) -> ops.Op | None:
        """The high-level call that produces a variable, if one does."""
        return ops.op_of(self.values.get(variable))

    def emit(self, value: Expr) -> Var:
        """Adds a binding before the one that is being rewritten."""
        value = self._builder.normalize(value)
        self._bindings.append(relax.VarBinding(relax.DataflowVar("lv", value.ty), value))
        return self._bindings[-1].var

    def compute(self, shape: Sequence[Size], element: Callable[..., Expr], *tensors: Expr) -> Var:
        return self.emit(computed(self._builder, shape, element, *tensors))

    def add_function(self, function: tirx.PrimFunc, name: str) -> ir.GlobalVar:
        return self._builder.add_func(function, name)

    def rewritten(self, rewrite: Callable[[Var, Expr], Expr | None]) -> IRModule:
        """Replaces the values for which `rewrite` returns another, and drops what is unused."""
        self._bindings = []
        for variable, value in self.values.items():
            new = rewrite(variable, value)
            value = value if new is None else self._builder.normalize(new)
            if variable.same_as(self.function.body.body):
                variable = Var("outputs", value.ty)
            self._bindings.append(relax.VarBinding(variable, value))
        body = relax.SeqExpr([relax.DataflowBlock(self._bindings)], variable)
        module = self._builder.get()
        function = relax.Function(
            self.function.params, body, variable.ty, attrs=self.function.attrs
        )
        module["main"] = self._builder.normalize(function)
        return relax.transform.DeadCodeElimination()(module)

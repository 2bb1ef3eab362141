"""Reads and rewrites the entry functions of a module, each of which is one dataflow block."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Concatenate, ParamSpec, TypeAlias

import tvm_ffi
from tvm import IRModule, ir, relax, tirx
from tvm.ir import Expr, Var
from tvm.ir.transform import Pass, module_pass

from gqa_compiler.ir.elementwise import computed
from gqa_compiler.ir.extents import Extent
from gqa_compiler.ir.module import MAIN, info_of, with_info
from gqa_compiler.ir.ops.operator import Operator, op_of, operator_name
from gqa_compiler.support.errors import GqaError, GqaWarning

# Gives a binding's new value, or None to keep it.
Rewrite: TypeAlias = Callable[[Var, Expr], Expr | None]
_Options = ParamSpec("_Options")

# TVM runs each pass, and would turn these into RuntimeError on their way out.
for _error in (GqaError, GqaWarning, KeyboardInterrupt):
    tvm_ffi.register_error(_error.__name__, _error)


def operands(value: Expr) -> Iterator[Expr]:
    """The variables that a binding reads."""
    if isinstance(value, Var):
        yield value
    elif isinstance(value, ir.Call | ir.Tuple):
        for child in value.args if isinstance(value, ir.Call) else value.fields:
            yield from operands(child)
    elif isinstance(value, ir.TupleGetItem):
        yield value.tuple_value


def result_types(value: Expr) -> list[ir.Type]:
    return list(value.ty.fields) if isinstance(value.ty, ir.TupleType) else [value.ty]


def callee(value: Expr) -> str | None:
    """The name of the kernel, or of TVM's loops, that a binding calls."""
    name = operator_name(value)
    if name == "relax.call_dps_packed":
        return str(value.args[0].global_symbol)
    return str(value.args[0].name_hint) if name == "relax.call_tir" else None


class Dataflow:
    """One entry function. The module itself never changes."""

    def __init__(self, module: IRModule, entry: str = MAIN) -> None:
        self.module, self.entry, self.function = module, entry, module[entry]
        self.interface, self.origins = (
            info_of(module).interfaces[entry],
            {**info_of(module).origins},
        )
        (block,) = self.function.body.blocks
        self.values: dict[Var, Expr] = {binding.var: binding.value for binding in block.bindings}
        self.users: dict[Var, set[Var]] = defaultdict(set)
        for variable, value in self.values.items():
            for operand in operands(value):
                self.users[operand].add(variable)
        self.result: Var = self.function.body.body
        self.outputs: list[Expr] = list(self.values[self.result].fields)
        self._builder = relax.BlockBuilder(module)
        self._bindings: list[relax.VarBinding] = []
        self._origin: Sequence[str] = ()

    def op(self, variable: Expr) -> Operator | None:
        """Our operator that produces a variable, if one does."""
        return op_of(self.values.get(variable))

    def output(self, name: str) -> Expr:
        return self.outputs[[info.name for info in self.interface.outputs].index(name)]

    def emit(self, value: Expr) -> Var:
        """Adds a binding before the one that is being rewritten."""
        value = self._builder.normalize(value)
        variable = relax.DataflowVar("lv", value.ty)
        self._bindings.append(relax.VarBinding(variable, value))
        self.origins[variable] = self._origin
        return variable

    def compute(self, shape: Sequence[Extent], element: Callable[..., Expr], *tensors: Expr) -> Var:
        return self.emit(computed(self._builder, shape, element, *tensors))

    def add_function(self, function: tirx.PrimFunc, name: str) -> ir.GlobalVar:
        return self._builder.add_func(function, name)

    def merge_origins(self, variable: Var, fused: Iterable[Var]) -> None:
        self.origins[variable] = list({node: 0 for x in fused for node in self.origins.get(x, ())})

    def rewritten(self, rewrite: Rewrite) -> IRModule:
        """The module with the values that `rewrite` gives. Unused bindings stay."""
        changed = False
        for variable, value in self.values.items():
            self._origin = self.origins.get(variable, ())
            if (new := rewrite(variable, value)) is not None:
                changed, value = True, self._builder.normalize(new)
            if variable.same_as(self.result):
                variable = Var("outputs", value.ty)
            self._bindings.append(relax.VarBinding(variable, value))
        if not changed:
            return self.module
        body = relax.SeqExpr([relax.DataflowBlock(self._bindings)], variable)
        function = relax.Function(
            self.function.params, body, variable.ty, attrs=self.function.attrs
        )
        name = self.module.get_global_var(self.entry)
        self._builder.update_func(name, self._builder.normalize(function))
        interfaces = {**info_of(self.module).interfaces, self.entry: self.interface}
        return with_info(self._builder.get(), interfaces=interfaces, origins=self.origins)


def entries(module: IRModule) -> list[Dataflow]:
    return [Dataflow(module, entry) for entry in info_of(module).interfaces]


def rewritten(module: IRModule, plan: Callable[[Dataflow], Rewrite | None]) -> IRModule:
    """Rewrites each entry function as `plan` says, and drops what is then unused."""
    result = module
    for entry in info_of(module).interfaces:
        if rewrite := plan(flow := Dataflow(result, entry)):
            result = flow.rewritten(rewrite)
    return module if result is module else relax.transform.DeadCodeElimination()(result)


def tvm_pass(
    transform: Callable[Concatenate[IRModule, _Options], IRModule],
) -> Callable[_Options, Pass]:
    """Makes a TVM pass from a function. Calling the result with any options gives the pass."""

    def create(*options: _Options.args, **named: _Options.kwargs) -> Pass:
        return module_pass(
            lambda module, _: transform(module, *options, **named), 0, transform.__name__
        )

    return create


def dataflow_pass(
    plan: Callable[Concatenate[Dataflow, _Options], Rewrite | None],
) -> Callable[_Options, Pass]:
    """The same, from a function that plans the rewrite of one entry function."""

    @functools.wraps(plan)
    def transform(
        module: IRModule, /, *options: _Options.args, **named: _Options.kwargs
    ) -> IRModule:
        return rewritten(module, lambda flow: plan(flow, *options, **named))

    return tvm_pass(transform)

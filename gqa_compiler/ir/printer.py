"""Prints modules and plans for people: with ONNX's node names, and each operand by its name."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

from tvm import IRModule, ir, relax
from tvm.ir import Expr, Var

from gqa_compiler.ir.dataflow import Dataflow, callee, entries
from gqa_compiler.ir.module import info_of
from gqa_compiler.ir.ops.operator import op_of, operands_of
from gqa_compiler.ir.plan import Buffer, Plan


def module_lines(module: IRModule) -> Iterator[str]:
    """The entry functions, then the others in TVMScript."""
    for flow in entries(module):
        yield from _FunctionPrinter(flow).lines()
    for name, function in sorted(module.functions_items(), key=lambda item: item[0].name_hint):
        if name.name_hint not in info_of(module).interfaces:
            script = (
                function.script(name=name.name_hint)
                if not isinstance(function, relax.Function)
                else _group(name.name_hint, function)
            )
            yield from (line for line in script.splitlines() if not line.startswith("# from "))


def _group(name: str, function: relax.Function) -> str:
    names = (callee(binding.value) for binding in function.body.blocks[0].bindings)
    return f"{name} = group({', '.join(filter(None, names))})"


def plan_lines(entry: str, plan: Plan) -> Iterator[str]:
    yield f"plan {entry}:"
    for number, sizes in enumerate(plan.slots):
        yield f"    workspace[{number}]: the most bytes of {_sizes(sizes)}"
    for step in plan.steps:
        arguments = (
            f"{x.place}[{_size(x.index)}]" if isinstance(x, Buffer) else _size(x)
            for x in step.arguments
        )
        yield f"    {step.kernel or 'copy'}({', '.join(arguments)})"


def _size(size: Any) -> str:
    text = size.script() if isinstance(size, Expr) else str(size)
    return re.sub(r"T\.int64\((-?\d+)\)|\bT\.", lambda x: x[1] or "", text.splitlines()[-1])


def _sizes(sizes: Sequence[Any]) -> str:
    return f"[{', '.join(map(_size, sizes))}]"


def _type(ty: ir.Type) -> str:
    if isinstance(ty, ir.TupleType):
        return f"({', '.join(map(_type, ty.fields))})"
    return f"{ty.dtype}{_sizes(ty.shape.values)}"


class _FunctionPrinter:
    def __init__(self, flow: Dataflow) -> None:
        self._flow = flow
        self._names = {x: x.name for x in flow.function.params}
        self._names |= {x: f"%{number}" for number, x in enumerate(flow.values)}

    def lines(self) -> Iterator[str]:
        flow, shown = self._flow, ""
        yield f"def {flow.entry}("
        yield from (f"    {x.name}: {_type(x.ty)}," for x in flow.function.params)
        yield "):"
        for symbol, formula in flow.interface.formulas.items():
            yield f"    size {_size(symbol)} = {_size(formula)}"
        for rule in flow.interface.requirements:
            reason = f"{rule.subject}: {rule.fault.message}"
            yield f"    refuse if {_size(rule.fault.condition)}  # {reason}"
        for variable, value in flow.values.items():
            if (nodes := ", ".join(flow.origins.get(variable, ()))) not in ("", shown):
                yield f"    # {(shown := nodes)}"
            if not variable.same_as(flow.result):
                yield f"    {self._names[variable]}: {_type(variable.ty)} = {self._value(value)}"
        pairs = zip(flow.interface.outputs, flow.outputs, strict=True)
        yield f"    return {', '.join(f'{info.name}={self._value(x)}' for info, x in pairs)}"
        yield ""

    def _value(self, value: Expr) -> str:
        if isinstance(value, Var) and value in self._names:
            return self._names[value]
        if isinstance(value, ir.Tuple):
            return f"({', '.join(map(self._value, value.fields))})"
        if isinstance(value, ir.TupleGetItem):
            return f"{self._value(value.tuple_value)}[{value.index}]"
        if isinstance(value, ir.GenericConst):
            return f"{value.ty.dtype}({value.value.numpy().tolist()})"
        if isinstance(value, relax.ShapeExpr):
            return _sizes(value.values)
        if isinstance(value, ir.Call) and not isinstance(value.ty, ir.PrimType):
            return self._call(value)
        return _size(value)

    def _call(self, call: ir.Call) -> str:
        if name := callee(call):
            return name + self._value(call.args[1])
        if op := op_of(call):
            parts = [f"{name}={self._value(x)}" for name, x in operands_of(call).items()]
            return f"{op.name}({', '.join(parts + _attributes(op))})"
        parts = list(map(self._value, call.args))
        names = [n for n, x in vars(type(call.attrs)).items() if isinstance(x, property)]
        parts += [f"{name}={getattr(call.attrs, name)}" for name in names]
        return f"{getattr(call.op, 'name_hint', None) or call.op.name}({', '.join(parts)})"


def _attributes(op: Any) -> list[str]:
    """Those that differ from their defaults."""
    given = {x.name: value for x in fields(op) if (value := getattr(op, x.name)) != x.default}
    return [
        f"{name}=({', '.join(_attributes(x))})" if is_dataclass(x) else f"{name}={x}"
        for name, x in given.items()
    ]

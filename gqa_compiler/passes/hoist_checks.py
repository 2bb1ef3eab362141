"""Checks the inputs before the first state is updated: unlike a cache's new rows, that is final."""

from __future__ import annotations

from tvm import IRModule
from tvm.ir import Var

from gqa_compiler.ir.dataflow import Dataflow, operands, tvm_pass
from gqa_compiler.ir.module import info_of
from gqa_compiler.ir.ops.input_checks import CheckIndices, CheckPadding
from gqa_compiler.ir.ops.lookup import Lookup
from gqa_compiler.ir.ops.stateful import Stateful


@tvm_pass
def hoist_checks(module: IRModule) -> IRModule:
    for entry, interface in info_of(module).interfaces.items():
        if interface.states:
            flow = Dataflow(module, entry)
            early = _checks_and_their_sources(flow)
            flow.values = dict(sorted(flow.values.items(), key=lambda item: item[0] not in early))
            module = flow.rewritten(lambda _, value: value)
    return module


def _checks_and_their_sources(flow: Dataflow) -> set[Var]:
    after_a_state: set[Var] = set()
    for variable, value in flow.values.items():
        is_stateful = isinstance(flow.op(variable), Stateful)
        if is_stateful or not after_a_state.isdisjoint(operands(value)):
            after_a_state.add(variable)
    early: set[Var] = set()
    for variable, value in reversed(flow.values.items()):
        is_check = isinstance(flow.op(variable), CheckIndices | CheckPadding | Lookup)
        if variable in early or (is_check and variable not in after_a_state):
            early |= {variable, *operands(value)}
    return early

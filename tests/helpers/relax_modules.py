"""Relax modules for testing one pass."""

from tvm import relax

from gqa_compiler.ir.dataflow import Dataflow
from gqa_compiler.ir.shapes import tensor_type


def module_of(body, *inputs):
    """`inputs` are (shape, dtype). `body` gets a builder and the inputs, and returns the output."""
    builder = relax.BlockBuilder()
    parameters = [relax.Var("x", tensor_type(shape, dtype)) for shape, dtype in inputs]
    with builder.function("main", parameters):
        with builder.dataflow():
            result = builder.emit_output(relax.Tuple([builder.emit(body(builder, *parameters))]))
        builder.emit_func_output(result)
    return builder.get()


def calls_of(module, kind):
    flow = Dataflow(module)
    return [op for variable in flow.values if isinstance(op := flow.op(variable), kind)]

"""Sizes that are derived from each other again and again cost work in step with the graph."""

import numpy as np
import onnx_ir as ir
import pytest
import tvm_ffi
from tvm.ir import Expr

import gqa_compiler
from gqa_compiler.ir.dataflow import Dataflow
from gqa_compiler.ir.sizes.inference import infer_shapes
from tests.helpers.relax_modules import imported
from tests.helpers.text_models import assert_same, normal, parse, session

pytestmark = pytest.mark.any_target


def chain(step, count):
    return " ".join(step.format(i=i, next=i + 1) for i in range(count))


def unnamed_axes(count):
    inputs = ", ".join(f"float[?, 8] {name}" for name in ["x0", *(f"y{i}" for i in range(count))])
    body = chain("x{next} = Add(x{i}, y{i})", count)
    feeds = {f"y{i}": normal(1 + 2 * (i % 2), 8, seed=i) for i in range(count)}
    return parse(f"({inputs}) => (float[] x{count}) {{ {body} }}"), feeds | {"x0": normal(1, 8)}


def overwritten_rows(count):
    """Writes new rows into a cache at a row that an input gives, several times over."""
    step = """
        head{i} = Slice(x{i}, zero, row, two)  front{i} = Concat<axis=2>(head{i}, new)
        end{i} = Shape<start=2, end=3>(front{i})  tail{i} = Slice(x{i}, end{i}, far, two)
        x{next} = Concat<axis=2>(front{i}, tail{i})
    """
    inputs = "float[b, 2, c, 4] x0, float[b, 2, s, 4] new, int64[1] row"
    graph = f"({inputs}) => (float[] x{count}) {{ {chain(step, count)} }}"
    feeds = {"x0": normal(1, 2, 5, 4), "new": normal(1, 2, 3, 4), "row": np.array([-1])}
    return parse(graph, zero=[0], two=[2], far=[2**62]), feeds


def squared(count):
    body = chain("t{i} = Sub(s{i}, one)  s{next} = Mul(t{i}, t{i})", count)
    graph = f"(float[n] x) => (float[] y) {{ s0 = Shape(x) {body} y = Tile(x, s{count}) }}"
    return parse(graph, one=[1]), {"x": normal(2)}


every_chain = pytest.mark.parametrize("make", [unnamed_axes, overwritten_rows, squared])


def formula_steps(model):
    flow = Dataflow(imported(model))
    bindings = flow.function.body.blocks[0].bindings[:-1]
    sizes = [size for binding in bindings for size in binding.var.ty.shape.values]
    sizes += [entry.fault.condition for entry in flow.interface.requirements]
    steps = []
    for size in [*sizes, *flow.interface.formulas.values()]:
        tvm_ffi.structural_walk(size, (Expr, steps.append))
    return len(steps)


@every_chain
def test_formulas_grow_with_the_graph(make):
    assert formula_steps(make(20)[0]) < 3 * formula_steps(make(10)[0])


@every_chain
def test_the_analysis_keeps_its_sizes_short(make):
    model = ir.from_proto(make(8)[0])
    shape = infer_shapes(model).shape(model.graph.outputs[0])
    assert max(len(str(size)) for size in shape) < 500


@every_chain
def test_long_formulas_give_the_right_sizes(build, ort, make):
    model, feeds = make(5)
    ours = gqa_compiler.load(build(model))
    for row in (0, 4, -2, -100, 100) if "row" in feeds else ():
        given = feeds | {"row": np.array([row])}
        assert_same(ours.run(None, given), session(ort, model).run(None, given))
    assert_same(ours.run(None, feeds), session(ort, model).run(None, feeds))


def test_a_size_that_overflows_is_refused(build):
    with pytest.raises(gqa_compiler.GqaError, match="too large"):
        gqa_compiler.load(build(squared(12)[0])).run(None, {"x": normal(5)})

"""Every call becomes a call of the target's kernel."""

from unittest.mock import Mock

import pytest

from gqa_compiler import GqaError
from gqa_compiler.ir.module import kernels_of
from gqa_compiler.passes.legalize_ops import legalize_ops
from gqa_compiler.passes.lower_to_kernels import lower_to_kernels
from gqa_compiler.passes.match_linear import match_linear
from gqa_compiler.passes.pack_weights import pack_weights
from gqa_compiler.targets.registry import make_backend
from gqa_compiler.tuning_db.lookup import RecordLookup
from tests.helpers.relax_modules import called, imported
from tests.helpers.text_models import normal, parse


def test_equal_calls_share_a_kernel():
    graph = "(float[n, 20] x) => (y) { a = MatMul(x, w) b = Neg(a) c = MatMul(b, v) y = Neg(c) }"
    backend = make_backend("cpu", None, RecordLookup(shipped=False))
    lower = lower_to_kernels(backend.kernel, backend.generic_kernel)
    passes = match_linear(), pack_weights(backend.panels), legalize_ops(), lower
    module = imported(parse(graph, w=normal(20, 20), v=2 * normal(20, 20)), *passes)
    calls = [name for name in called(module) if name != "gqa.weight"]
    assert [name.split("_")[0] for name in calls] == ["linear", "generic"] * 2
    assert set(calls) == set(kernels_of(module))
    assert len(set(calls)) == 2


@pytest.mark.parametrize("error", [GqaError("no"), KeyboardInterrupt()])
def test_a_refusal_and_ctrl_c_keep_their_type_through_tvm(error):
    module = imported(
        parse("(float[n, 20] x) => (y) { y = MatMul(x, w) }", w=normal(20, 20)), match_linear()
    )
    with pytest.raises(type(error)):
        lower_to_kernels(Mock(side_effect=error), Mock())(module)

"""The torch.library operator."""

from dataclasses import replace

import pytest

from gqa_compiler import GqaError
from gqa_compiler.attention.onnx_form import attention_model
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.reference.cases import Case
from gqa_compiler.reference.compare import worst
from gqa_compiler.reference.feeds import Shape, make_feeds

torch = pytest.importorskip("torch")
from gqa_compiler.pytorch import attention_operator  # noqa: E402

PLAIN = AttentionSpec(heads=4, kv_heads=2, head_size=16)
WINDOWED = replace(PLAIN, dtype="bfloat16", window=8, window_cache=True, rotary_size=16)


def arguments(feeds):
    """Tensors that share the arrays' memory."""

    def tensor(array):
        return torch.from_numpy(array.view(f"i{array.itemsize}")).view(
            getattr(torch, array.dtype.name)
        )

    return {name: tensor(array) if array.ndim else int(array) for name, array in feeds.items()}


def step(new, past, capacity=None, spec=PLAIN):
    return arguments(make_feeds(spec, Shape(new, (past,), capacity=capacity), poison=False))


@pytest.mark.parametrize("spec", [PLAIN, WINDOWED], ids=["plain", "windowed"])
@pytest.mark.parametrize("inplace", [False, True])
def test_eager_calls_match_the_oracle(spec, inplace, kernel):
    operator = attention_operator(kernel(spec).folder, inplace=inplace)

    def run(_, feeds, inplace):
        given = arguments(feeds)
        result = operator(**given)
        outputs = [result, given["past_key"], given["past_value"]] if inplace else result
        return [x.view(torch.uint8).numpy().view(feeds["query"].dtype) for x in outputs]

    assert worst(Case(spec, Shape(5, (30, 2), capacity=40), inplace=inplace).check(run)).passed
    overload = getattr(torch.ops.gqa_compiler, operator._name)
    torch.library.opcheck(overload, (), step(3, 9, 16, spec))


def test_torch_compile_follows_a_growing_cache_with_one_graph(kernel):
    operator = attention_operator(kernel(PLAIN).folder)

    def layer(given):
        output, keys, _ = operator(**given | {"query": given["query"] * 2})
        return output + 1, keys

    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    with torch._dynamo.config.patch(error_on_recompile=True):
        for past in (9, 20, 33):
            torch.testing.assert_close(compiled(step(3, past)), layer(step(3, past)))


def test_inductor_keeps_the_update_of_the_cache(kernel):
    operator = attention_operator(kernel(PLAIN).folder, inplace=True)
    eager, traced = step(1, 9, 16), step(1, 9, 16)
    compiled = torch.compile(lambda given: operator(**given), fullgraph=True)
    torch.testing.assert_close(compiled(traced), operator(**eager))
    torch.testing.assert_close(traced["past_key"], eager["past_key"])
    assert not torch.equal(traced["past_key"], step(1, 9, 16)["past_key"])


def test_strided_inputs_and_inputs_with_gradients(kernel):
    operator, given = attention_operator(kernel(PLAIN).folder), step(3, 9)
    query = given["query"].mT.contiguous().mT.requires_grad_()
    output = operator(**given | {"query": query})[0]
    assert torch.equal(output, operator(**given)[0])
    with pytest.raises(RuntimeError, match="no autograd formula"):
        output.sum().backward()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"total_sequence_length": 2**40}, "outside the range of int32"),
        ({"total_sequence_length": 17}, "The cache is full"),
        ({"seqlens_k": torch.tensor([9])}, "is int64, but the model takes int32"),
    ],
)
def test_bad_input_is_refused(change, message, kernel):
    with pytest.raises(GqaError, match=message):
        attention_operator(kernel(PLAIN).folder, inplace=True)(**step(1, 9, 16) | change)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no NVIDIA GPU")
@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("compiled", [False, True])
def test_cuda_tensors_match_the_oracle(build, inplace, compiled):
    spec = AttentionSpec(8, 2, 64, "float16", packed=True, rotary_size=64)
    operator = attention_operator(build(attention_model(spec), target="cuda"), inplace=inplace)

    def layer(given):
        return operator(**given)

    call = torch.compile(layer, fullgraph=True) if compiled else layer

    def run(_, feeds, inplace):
        host = arguments(feeds)
        with torch.cuda.stream(torch.cuda.Stream()):
            given = {n: x.cuda() if torch.is_tensor(x) else x for n, x in host.items()}
            result = call(given)
            pasts = [host[name].copy_(given[name]) for name in ("past_key", "past_value")]
            return [x.cpu().numpy() for x in ([result, *pasts] if inplace else result)]

    for shape in [Shape(1, (300, 2), capacity=400), Shape(200, (30,), capacity=240)]:
        assert worst(Case(spec, shape, inplace=inplace).check(run)).passed

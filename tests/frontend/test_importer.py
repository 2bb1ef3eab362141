"""Models as users write them: declarations, shape arithmetic, and what is refused."""

import numpy as np
import pytest

import gqa_compiler
from gqa_compiler import GqaError, UnsupportedModelError
from gqa_compiler.compiler.analysis import analyze
from tests.helpers.text_models import assert_same, normal, parse, session

pytestmark = pytest.mark.any_target

GQA = "com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2{}>"
ANGLES = np.outer(np.arange(16), 100.0 ** -np.linspace(0, 1, 8)).astype(np.float32)
TABLES = {"cos": np.cos(ANGLES), "sin": np.sin(ANGLES)}
NAMED = {
    "q": "b, s, 64", "k": "b, s, 32", "v": "b, s, 32", "pk": "b, 2, p, 16", "pv": "b, 2, p, 16",
    "lengths": "b", "total": "1", "cos": "rows, 8", "sin": "rows, 8",
    "y": "b, s, 64", "nk": "b, 2, t, 16", "nv": "b, 2, t, 16",
}  # fmt: skip
OUTPUTS = ("y", "nk", "nv")


def attention(
    shapes=(), inputs="q, k, v, pk, pv, lengths, total, cos, sin", outputs=OUTPUTS, **fixed
):
    """One rotary node. A shape of "" is undeclared, and None is a scalar."""
    shapes = NAMED | dict(shapes)

    def declare(names):
        return ", ".join(
            f"{'int32' if name in ('lengths', 'total') else 'float'}"
            f"{'' if shapes[name] is None else f'[{shapes[name]}]'} {name}"
            for name in dict.fromkeys(names)
            if name in shapes and name not in fixed
        )

    node = f"{', '.join(outputs)} = {GQA.format(', do_rotary = 1')}({inputs})"
    return parse(f"({declare(inputs.split(', '))}) => ({declare(outputs)}) {{ {node} }}", **fixed)


def decode_step(model, **changed):
    feeds = {
        "q": normal(2, 1, 64),
        "k": normal(2, 1, 32),
        "v": normal(2, 1, 32, seed=1),
        "pk": normal(2, 2, 5, 16),
        "pv": normal(2, 2, 5, 16, seed=1),
        "lengths": np.array([5, 5], np.int32),
        "total": np.array([6], np.int32),
    }
    return {value.name: (feeds | TABLES | changed)[value.name] for value in model.graph.input}


def everywhere(spelling):
    """NAMED, with each symbolic dimension spelled like this."""
    return {
        name: ", ".join(dim if dim.isdigit() else spelling for dim in shape.split(", "))
        for name, shape in NAMED.items()
    }


STATIC = {"b": "2", "s": "1", "p": "5", "t": "6", "rows": "16"}
SPELLINGS = {
    "unnamed dimensions": (attention(everywhere("?")), {}),
    "negative dimensions": (attention(everywhere("-1")), {}),
    "question marks as names": (attention(everywhere('"?"')), {}),
    "static shapes": (
        attention(
            {k: ", ".join(STATIC.get(d, d) for d in v.split(", ")) for k, v in NAMED.items()}
        ),
        {},
    ),
    "only the query declared": (attention(dict.fromkeys(NAMED, "") | {"q": NAMED["q"]}), {}),
    "only the output declared": (
        attention(dict.fromkeys(NAMED, "") | {"y": NAMED["y"]}),
        {"lengths": np.full((2, 1), 5, np.int32), "total": np.array(6, np.int32)},
    ),
    "names reused for other sizes": (
        attention(
            {"q": "b, s, h", "k": "b, s, h", "v": "b, s, h", "total": "b", "cos": "s, h"}
            | {"pk": "b, n, s, 16", "pv": "b, n, s, 16"}
        ),
        {},
    ),
    "constant tables and total": (attention(total=np.int32(6), **TABLES), {}),
    "lengths as a column, total as a scalar": (
        attention({"lengths": "b, 1", "total": None}),
        {"lengths": np.full((2, 1), 5, np.int32), "total": np.array(6, np.int32)},
    ),
    "trailing empty inputs": (
        attention(inputs='q, k, v, pk, pv, lengths, total, cos, sin, "", "", ""'),
        {},
    ),
    "tensors fed twice": (attention(inputs="q, k, k, pk, pk, lengths, total, cos, cos"), {}),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_one_node_model_matches_ort(build, ort, spelling):
    model, changed = SPELLINGS[spelling]
    compiled, peer = gqa_compiler.load(build(model)), session(ort, model)
    feeds = decode_step(model, **changed)
    assert_same(compiled.run(None, feeds), peer.run(None, feeds))
    for ours, theirs in zip(compiled.get_inputs(), peer.get_inputs(), strict=True):
        assert (ours.name, ours.shape, ours.type) == (theirs.name, theirs.shape, theirs.type)


def test_presents_may_be_left_out(build, ort):
    whole = attention()
    feeds = decode_step(whole)
    actual = gqa_compiler.load(build(attention(outputs=["y"]))).run(None, feeds)
    assert_same(actual, session(ort, whole).run(["y"], feeds))


def test_undeclared_tables_must_rotate_whole_heads(build):
    model = attention({"cos": "", "sin": ""})
    partial = {name: table[:, :4] for name, table in TABLES.items()}
    with pytest.raises(GqaError, match="cos_cache has size 4 on axis 1, not 8"):
        gqa_compiler.load(build(model)).run(None, decode_step(model, **partial))


def reasons(model):
    return "\n".join(map(str, analyze(model).problems))


def test_a_model_without_any_width_is_refused():
    assert "the head size is unknown" in reasons(attention(dict.fromkeys(NAMED, "")))


@pytest.mark.parametrize("source", ["sums", "lengths"])
def test_total_length_from_data_is_refused_by_name(source):
    model = parse(
        f"""(float[b, s, 128] q, int32[b, t] mask) => (float[] y) {{
            sums = ReduceSum<keepdims = 0>(mask, axes)
            lengths = Sub(sums, one)
            longest = ReduceMax<keepdims = 0>({source})
            total = {"Identity(longest)" if source == "sums" else "Add(longest, one)"}
            y, nk, nv = {GQA.format("")}(q, "", "", "", "", lengths, total)
        }}""",
        axes=[1],
        one=np.int32(1),
    )
    (problem,) = analyze(model).problems
    assert problem.reason.startswith("total_sequence_length must follow from constants, shapes")
    assert "'longest' is computed from data by ReduceMax" in problem.reason


def test_every_problem_is_named_at_once(tmp_path):
    extra = ", ".join(['""'] * 10)
    model = parse(
        f"""(float[b, s, 128] q, int32[b] n, int32 t, string[1] text, float[] shapeless)
                => (float[] y, float[] z, float[] custom, int64[] wrong, float[] orphan) {{
            hard = Hardmax(q)
            y, nk, nv = {GQA.format(", colour = 1, causal = 7")}(
                hard, "", "", "", "", n, t, {extra}, q)
            z = Relu<slope = 2.0>(y, q)
            custom = my.domain.Relu(q)
            wrong = Neg(q)
        }}"""
    )
    with pytest.raises(UnsupportedModelError) as caught:
        gqa_compiler.compile(model, tmp_path / "build")
    for expected in [
        "Hardmax 'hard': the operator is not supported",
        "my.domain.Relu 'custom': the operator is not supported",
        "unknown attribute 'colour'",
        "causal=7",
        "unknown input 17 ('q')",
        "unknown attribute 'slope'",
        "unknown input 1 ('q')",
        "input 'text': the element type string",
        "input 'shapeless': it has no declared shape",
        "output 'wrong': it is declared int64, but computed as float32",
        "output 'orphan': nothing produces it",
    ]:
        assert expected in str(caught.value)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("shape", "reason"),
    [
        ("4294967296", "above the limit"),
        (", ".join("1" * 9), "rank 9"),
        ("999999, 999999, 999999", "elements"),
    ],
)
def test_absurd_shapes_are_refused(shape, reason):
    assert reason in reasons(parse(f"(float[{shape}] x) => (float[] y) {{ y = Relu(x) }}"))


def test_shape_arithmetic_matches_ort(build, ort):
    model = parse(
        """(float[b, s, 6] x, float[c, "s + 1"] wider, float[b, 1, ?] row)
                => (float[] heads, float[] tail, float[] turned, int64[] steps, float[] sum,
                    float[] joined, float[] tiled, float[] lower, int64[] sizes, float[] spread,
                    float[] first, float[] rest, float[] scaled) {
            shape = Shape(x)
            s = Gather(shape, one)
            outer = Slice(shape, zeros, twos)
            split = Concat<axis = 0>(outer, minus, twos)
            heads = Reshape(x, split)
            ss = Unsqueeze(s, zeros)
            half = Div(ss, twos)
            back = Neg(half)
            tail = Slice(x, back, far, ones)
            turned = Slice(x, minus, before, ones, minus)
            twice = Mul(s, two)
            steps = Range(s, twice, two)
            sum = Add(x, row)
            joined = Concat<axis = 1>(x, tail, x)
            repeats = Concat<axis = 0>(ones, half, twos)
            tiled = Tile(x, repeats)
            square = Concat<axis = 0>(ss, ss)
            filled = ConstantOfShape<value = float[1] {2}>(square)
            lower = Trilu<upper = 0>(filled)
            widths = Shape<start = -1>(wider)
            larger = Max(shape, widths)
            parity = Mod(larger, twos)
            even = Equal(parity, zeros)
            odd = Not(even)
            sizes = Where(odd, larger, shape)
            spread = Expand(row, shape)
            others = Sub(ss, half)
            parts = Concat<axis = 0>(half, others)
            first, rest = Split<axis = 1>(x, parts)
            count = Cast<to = 1>(s)
            scaled = Div(x, count)
        }""",
        one=1, two=2, zeros=[0], ones=[1], twos=[2], minus=[-1], far=[2**63 - 1], before=[-(2**63)],
    )  # fmt: skip
    compiled, peer = gqa_compiler.load(build(model)), session(ort, model)
    for batch, rows, width in [(1, 1, 1), (2, 5, 6), (3, 8, 1)]:
        feeds = {"x": normal(batch, rows, 6), "wider": normal(1, 4), "row": normal(batch, 1, width)}
        assert_same(compiled.run(None, feeds), peer.run(None, feeds))
    with pytest.raises(GqaError, match="sizes 6 and 4 do not broadcast"):
        compiled.run(None, feeds | {"row": normal(3, 1, 4)})
    with pytest.raises(GqaError, match=r"'row', axis 0 \(b\): its size is 2, not 3"):
        compiled.run(None, feeds | {"row": normal(2, 1, 6)})


def test_sizes_read_from_inputs_may_be_negative(build, ort):
    model = parse(
        """(float[n] x, int64[1] start, int64[1] stop, int64 first)
                => (float[] part, int64[] steps) {
            part = Slice(x, start, stop)
            steps = Range(first, three, two)
        }""",
        two=2,
        three=3,
    )
    compiled, peer = gqa_compiler.load(build(model)), session(ort, model)
    for start, stop in [(1, 4), (-3, -1), (-100, 100), (4, -4), (-2, 0)]:
        feeds = {"x": normal(6), "first": np.array(start)}
        feeds |= {"start": np.array([start]), "stop": np.array([stop])}
        assert_same(compiled.run(None, feeds), peer.run(None, feeds))


def test_undeclared_outputs_are_described_as_in_ort(build, ort):
    model = parse(
        """(float[b, ?, 4] x) => (float[] y, float[?, ?, ?] z, float[] same, float[] fixed) {
            y = Transpose(x)
            z = Relu(x)
            same = Identity(z)
            fixed = Neg(w)
        }""",
        w=normal(100),
    )
    compiled, peer = gqa_compiler.load(build(model)), session(ort, model)
    assert [v.shape for v in compiled.get_outputs()] == [v.shape for v in peer.get_outputs()]
    feeds = {"x": normal(2, 3, 4)}
    assert_same(compiled.run(None, feeds), peer.run(None, feeds))


def test_norms_match_ort(build, ort):
    model = parse(
        """(float[b, s, 37] x, float[1, s, 37] skip)
                => (float[] plain, float[] standard, float[] both, float[] sum, float[] gelu) {
            plain = SimplifiedLayerNormalization<epsilon = 0.01>(x, gain)
            standard = RMSNormalization(x, gain)
            both, mean, deviation, sum = com.microsoft.SkipSimplifiedLayerNormalization(
                x, skip, gain, bias)
            gelu = com.microsoft.FastGelu(x, bias)
        }""",
        opset=23,
        gain=normal(37),
        bias=normal(37, seed=1),
    )
    feeds = {"x": normal(2, 3, 37), "skip": normal(1, 3, 37)}
    actual = gqa_compiler.load(build(model)).run(None, feeds)
    assert_same(actual, session(ort, model).run(None, feeds))

"""The CPU kernels touch no byte outside their tensors, and write to no input."""

import ctypes
import faulthandler
import math
import mmap

import numpy as np
import pytest

import gqa_compiler
from gqa_compiler.runtime.output_memory import OutputMemory
from tests.helpers.attention_cases import AVX2_SEEDS, NATIVE_SEEDS
from tests.helpers.children import succeeds
from tests.helpers.product_models import MATRICES, products
from tests.helpers.random_cases import random_cases, random_spec
from tests.helpers.text_models import llama_feeds, normal, parse

LIBC = ctypes.CDLL(None)
PAGE, NO_ACCESS = mmap.PAGESIZE, 0


def protect(pages, access):
    start, size = ctypes.c_void_p(pages.ctypes.data), ctypes.c_size_t(pages.size)
    assert LIBC.mprotect(start, size, access) == 0


def guarded(content, at_end, *, writable=True):
    """A copy that ends, or starts, where memory that cannot be touched begins."""
    inner = math.ceil(content.nbytes / PAGE) * PAGE
    pages = np.frombuffer(mmap.mmap(-1, inner + 2 * PAGE), np.uint8)
    start = PAGE + (inner - content.nbytes) * at_end
    copy = pages[start : start + content.nbytes].view(content.dtype).reshape(content.shape)
    copy[...] = content
    protect(pages, NO_ACCESS)
    protect(pages[PAGE:-PAGE], mmap.PROT_READ | mmap.PROT_WRITE * writable)
    return copy


def run_guarded(model, calls):
    """Each call is its feeds and its `inplace`. Runs in a child, which a stray access kills."""

    def child():
        for feeds, inplace in calls:
            expected = model.run(None, {n: x.copy() for n, x in feeds.items()}, inplace=inplace)
            pasts = model.signature.caches.values() if inplace else ()
            for at_end in (False, True):

                def allocator(self, shape, dtype, at_end=at_end):
                    return lambda: guarded(np.zeros(shape, dtype), at_end)

                OutputMemory.allocator = allocator
                given = {n: guarded(x, at_end, writable=n in pasts) for n, x in feeds.items()}
                actual = gqa_compiler.load(model.folder).run(None, given, inplace=inplace)
                assert [x.tobytes() for x in actual] == [x.tobytes() for x in expected]

    succeeds(child)


def test_the_guards_catch_a_stray_access():
    for at_end, offset in [(True, 12), (False, -1)]:
        address = (array := guarded(normal(3), at_end)).ctypes.data
        assert array.shape == (3,)
        with pytest.raises(AssertionError):
            succeeds(lambda at=address + offset: (faulthandler.disable(), ctypes.string_at(at, 1)))


@pytest.mark.parametrize("seed", [*NATIVE_SEEDS[::4], *AVX2_SEEDS[::5]])
def test_attention(kernel, request, seed):
    spec, arch = random_spec(seed), request.getfixturevalue("avx2") if seed in AVX2_SEEDS else None
    cases = random_cases(spec, 4, seed + 1)
    run_guarded(kernel(spec, arch), [(case.feeds(), case.inplace) for case in cases])


def test_a_whole_model(llama):
    model = gqa_compiler.load(llama[1])
    shapes = [(1, 1), (3, 5), (1, 67)]
    feeds = [llama_feeds(model, np.full(shape, 319), capacity=shape[1]) for shape in shapes]
    run_guarded(model, [(feed, inplace) for feed in feeds for inplace in (False, True)])


@pytest.mark.parametrize("level", [0, 4])
def test_quantized_products(build, level):
    model = gqa_compiler.load(build(products(MATRICES, level)))
    feeds = [
        {f"x{i}": normal(rows, m[0], dtype=m[5]) for i, m in enumerate(MATRICES)}
        for rows in (1, 3, 29)
    ]
    run_guarded(model, [(feed, False) for feed in feeds])


def test_products_and_norms_of_odd_widths(build):
    graph = """(float16[r, 35] x, float16[r, 77] rest) => (float16[r, 77] y, float16[r, 77] z) {
        product = MatMul(x, w)
        y = Add(product, rest)
        z = SimplifiedLayerNormalization(rest, gain)
    }"""
    constants = {"w": normal(35, 77, dtype="float16"), "gain": normal(77, dtype="float16")}
    model = gqa_compiler.load(build(parse(graph, **constants)))
    feeds = [
        {"x": normal(rows, 35, dtype="float16"), "rest": normal(rows, 77, dtype="float16")}
        for rows in (1, 3, 29)
    ]
    run_guarded(model, [(feed, False) for feed in feeds])

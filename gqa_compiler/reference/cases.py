"""One call of an attention kernel, held against the oracle."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.reference import paged
from gqa_compiler.reference.cache_format import CACHES, Array, Tensors
from gqa_compiler.reference.compare import Difference, compare, difference
from gqa_compiler.reference.feeds import Shape, make_feeds
from gqa_compiler.reference.paged_feeds import PagedShape, make_paged_feeds


@dataclass(frozen=True)
class Case:
    """One call. Its `repr` is all that is needed to repeat it."""

    spec: AttentionSpec
    shape: Shape | PagedShape
    seed: int = 0
    inplace: bool = False
    masked: bool = False  # the bias also hides keys, and whole rows, with minus infinity

    def feeds(self) -> dict[str, Array]:
        if isinstance(self.shape, PagedShape):
            return make_paged_feeds(self.spec, self.shape, self.seed)
        feeds = make_feeds(self.spec, self.shape, self.seed)
        if self.masked:
            rng, bias = np.random.default_rng(self.seed), feeds["attention_bias"]
            bias[rng.random(bias.shape) < 0.2] = -np.inf
            for entry in bias:  # left padding
                entry[..., : rng.integers(self.shape.total)] = -np.inf
        return feeds

    def check(self, run: Callable[..., Sequence[Array]]) -> list[Difference]:
        """Runs the case through a loaded model's `run`, and holds it against the oracle."""
        return check_call(self.spec, self.feeds(), run, inplace=self.inplace)


def check_call(
    spec: AttentionSpec, feeds: Tensors, run: Callable[..., Sequence[Array]], *, inplace: bool
) -> list[Difference]:
    """Also checks that each input is unchanged or, in place, that a past became its present."""
    given = {name: array.copy() for name, array in feeds.items()}
    outputs = dict(zip(spec.output_types, run(None, given, inplace=inplace), strict=True))
    wanted = {**feeds, **{past: outputs[present] for present, past in CACHES.items() if inplace}}
    judge = paged.compare if spec.paged else partial(compare, inplace=inplace)
    return judge(spec, feeds, outputs) + [
        difference(name, array, wanted[name], 0, "after the call, ")
        for name, array in given.items()
        if array.tobytes() != wanted[name].tobytes()
    ]

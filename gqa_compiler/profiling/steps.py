"""One step of an artifact, made as generation makes it, that can be run again and again."""

from __future__ import annotations

import time
from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from gqa_compiler.artifact.manifest import SAMPLE, STEP
from gqa_compiler.generation.config import ModelConfig
from gqa_compiler.generation.executor import BLOCK_TOKENS, padded
from gqa_compiler.generation.paged_cache import TABLE, WINDOW_TABLE, pool_shape
from gqa_compiler.generation.sampler import DeviceSampler
from gqa_compiler.generation.sampling import Sampling
from gqa_compiler.generation.sequence import SequenceState
from gqa_compiler.peer.language import SMALLEST_VOCABULARY, LanguageFeeds
from gqa_compiler.profiling.shape import StepShape
from gqa_compiler.reference.cache_format import Tensors
from gqa_compiler.reference.feeds import make_feeds, step_shape
from gqa_compiler.reference.paged_feeds import PagedShape, make_paged_feeds
from gqa_compiler.runtime.model import GpuModel, Model
from gqa_compiler.runtime.tensors import numpy_dtype
from gqa_compiler.support.errors import GqaError
from gqa_compiler.support.system import usable_memory

if TYPE_CHECKING:  # It needs ONNX, which a runtime-only install lacks.
    from gqa_compiler.peer.source_model import SourceModel


@dataclass(frozen=True)
class Part:
    """One program's run."""

    model: Model
    program: int
    feeds: Mapping[str, Any]
    inplace: bool = True
    last_token: bool = False

    def run(self) -> list[Any]:
        return self.model.run(None, self.feeds, inplace=self.inplace, last_token=self.last_token)


@dataclass(frozen=True)
class Step:
    shape: StepShape  # the nearest to the one asked for that the model can run
    parts: list[Part]
    launch: Callable[[], Any]
    read: Callable[[Any], object] = lambda _: None
    notes: list[str] = field(default_factory=list)

    def seconds(self, count: int = 1) -> float:
        """Of one among so many. Each is launched before the last is read, as in generation."""
        start, unread = time.perf_counter(), self.launch()
        for _ in range(count - 1):
            launched = self.launch()
            self.read(unread)
            unread = launched
        self.read(unread)
        return (time.perf_counter() - start) / count


def context_length(model: Model) -> int | None:
    config = ModelConfig.of(model)
    return min(filter(None, [config.context_length, config.rotary_limit]), default=None)


def make_step(model: Model, shape: StepShape, source: SourceModel | None = None) -> Step:
    """Only a graph that is no language model needs its source."""
    if (entry := model.entry(STEP)) is not None:
        return _paged_step(model, entry, shape)
    if LanguageFeeds.suit(model):
        return _run_of_one_sequence(model, shape)
    if source and not model.manifest.attention_only:
        return _run_of_graph(model, shape, source)
    return _attention_alone(model, shape)


def caches_on_device(model: Model, feeds: Tensors, names: Iterable[str]) -> dict[str, Any]:
    """As in generation, a GPU model's caches are not copied at each step."""
    if not isinstance(model, GpuModel):
        return {}
    return {name: model.new_cache(feeds[name].shape, feeds[name].dtype.name) for name in names}


def resident_zeros(model: Model, shape: Sequence[int], dtype: str) -> Any:
    zeros = model.new_cache(shape, dtype)
    if isinstance(zeros, np.ndarray):
        zeros[...] = 0  # pages that were never written are all one page, which stays in the cache
    return zeros


def attention_feeds(model: Model, index: int, shape: StepShape) -> dict[str, Any]:
    spec = model.manifest.attention[index].spec
    rows = 2 * shape.length * spec.kv_heads * spec.row_bytes + 8 * shape.tokens * spec.query_width
    check_room(shape, shape.batch * rows)
    if spec.paged:
        new, past = ((count,) * shape.batch for count in (shape.tokens, shape.past))
        return make_paged_feeds(spec, PagedShape(new, past))
    call = step_shape(spec, shape.tokens, shape.past * spec.has_past, batch=shape.batch)
    return make_feeds(spec, call, poison=False)


def _paged_step(model: Model, step: Model, shape: StepShape) -> Step:
    programs = {point.name: point.program for point in model.manifest.entry_points}
    feeds = _paged_feeds(step, shape)
    parts = [Part(step, programs[STEP], feeds)]
    if (sample := model.entry(SAMPLE)) is None:
        return Step(shape, parts, partial(step.submit, feeds), step.read)
    sampler = DeviceSampler(sample)
    sampling = Sampling(temperature=1, seed=0)
    rows = [SequenceState(array("I", [0]), 1, sampling) for _ in range(shape.batch)]
    return Step(
        shape,
        [*parts, Part(sample, programs[SAMPLE], {})],
        lambda: sampler.launch(step.submit(feeds)[0], rows, {}),
        sampler.read,
    )


def _paged_feeds(step: Model, shape: StepShape) -> dict[str, Any]:
    signature, batch, columns = step.signature, shape.batch, -(-shape.length // BLOCK_TOKENS)
    states = {signature.caches[present] for present in signature.states}
    pools = {
        info.name: (pool_shape(info, batch * (1 if info.name in states else columns)), info.dtype)
        for info in signature.inputs
        if info.name in signature.caches.values()
    }
    sizes = (np.prod(axes) * numpy_dtype(dtype).itemsize for axes, dtype in pools.values())
    if not isinstance(step, GpuModel):  # which refuses by itself
        check_room(shape, int(sum(sizes)))
    feeds = {name: resident_zeros(step, *pool) for name, pool in pools.items()}
    width = signature.outputs[0].shape[-1]
    vocabulary = width if isinstance(width, int) else SMALLEST_VOCABULARY
    starts = np.arange(batch + 1, dtype=np.int32) * shape.tokens
    table = padded([array("i", range(i * columns, (i + 1) * columns)) for i in range(batch)], -1)
    feeds |= {
        "input_ids": np.random.default_rng(0).integers(vocabulary, size=starts[-1]),
        "cumulative_sequence_lengths": starts,
        "past_sequence_lengths": np.full(batch, shape.past, np.int32),
        "logits_indices": starts[1:] - 1,
        "state_slots": np.arange(batch, dtype=np.int32).repeat(2).reshape(batch, 2),
        TABLE: table,
        WINDOW_TABLE: table,
    }
    return {info.name: feeds[info.name] for info in signature.inputs}


def _run_of_one_sequence(model: Model, shape: StepShape) -> Step:
    notes = ["Generation runs this model's sequences one by one, so one was timed."]
    sequence = LanguageFeeds(model, shape.length)
    tokens, past = sequence.fixed_sequence or shape.tokens, shape.past * sequence.has_cache
    past = int(max(min(past, sequence.capacity - tokens), 0))
    check_room(shape, sequence.step_bytes(1, shape.length))
    sequence.pretend(past)
    feeds = sequence.step(sequence.random_tokens(tokens), past)
    feeds |= caches_on_device(model, feeds, sequence.shared.values())
    part = Part(model, 0, feeds, bool(sequence.shared), model.signature.last_token)
    return Step(StepShape(1, tokens, past), [part], part.run, notes=notes * (shape.batch > 1))


def _run_of_graph(model: Model, shape: StepShape, source: SourceModel) -> Step:
    from gqa_compiler.peer.graph_feeds import GraphFeeds

    maker = GraphFeeds(model.manifest, source.graph)
    call = maker.lengths(shape.tokens, shape.past, shape.batch)
    part = _part(model, 0, maker.make(call))
    return Step(StepShape(call.batch, call.sequence, call.past[0]), [part], part.run)


def _attention_alone(model: Model, shape: StepShape) -> Step:
    kernels = model.manifest.attention
    if not kernels:
        raise GqaError("It is not a language model. Give its source, to make inputs for it.")
    if not any(kernel.spec.has_past for kernel in kernels):
        shape = replace(shape, past=0)
    parts = [
        _part(model.attention(index), index + 1, attention_feeds(model, index, shape))
        for index in range(len(kernels))
    ]
    notes = ["It is not a language model, so each attention kernel was timed alone, once."]
    notes += ["Give the source model to time all of it."] * (not model.manifest.attention_only)
    return Step(shape, parts, lambda: [part.run() for part in parts], notes=[" ".join(notes)])


def _part(model: Model, program: int, feeds: Tensors) -> Part:
    """In place if the pasts have room for the new tokens."""
    caches, outputs = model.signature.caches, model.signature.outputs
    shapes = {x.name: y.shape for x, y in zip(outputs, model.run(None, feeds), strict=True)}
    fits = all(shapes[present] == feeds[past].shape for present, past in caches.items())
    if not (caches and fits) or model.signature.growing:
        return Part(model, program, feeds, inplace=False)
    return Part(model, program, {**feeds, **caches_on_device(model, feeds, caches.values())})


def check_room(shape: StepShape, size: int) -> None:
    """Linux would hand out the memory and then end the process."""
    if size > (most := usable_memory() // 2):
        raise GqaError(
            f"The tensors for {shape} take {size >> 20} MiB, more than half the memory "
            f"({most >> 20} MiB)."
        )

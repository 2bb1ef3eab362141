"""Puts a scheduler together for a model."""

from __future__ import annotations

import math
from numbers import Integral

from gqa_compiler.artifact.manifest import SAMPLE, STEP
from gqa_compiler.generation import defaults
from gqa_compiler.generation.config import ModelConfig
from gqa_compiler.generation.decoder import Decoder
from gqa_compiler.generation.driver import Driver
from gqa_compiler.generation.executor import Executor, Limits
from gqa_compiler.generation.paged_cache import TABLE
from gqa_compiler.generation.paged_executor import PagedExecutor
from gqa_compiler.generation.run_executor import RunExecutor
from gqa_compiler.generation.sampler import DeviceSampler, HostSampler, Sampler
from gqa_compiler.generation.scheduler import Scheduler
from gqa_compiler.runtime.model import GpuModel, Model
from gqa_compiler.support import system
from gqa_compiler.support.errors import GqaError

RUNS_AHEAD_ON = ("cuda", "webgpu")  # where a step runs while the host does something else
_MOST_TOKEN_BYTES = 1 << 18  # that a token takes of one intermediate tensor


class Engine:
    def __init__(
        self,
        model: Model,
        config: ModelConfig,
        *,
        prefill_chunk: int | None,
        max_batch: int | None,
        max_waiting: int | None,
        cache_bytes: int | None,
    ) -> None:
        check_count("The prefill chunk", prefill_chunk, 1)
        check_count("max_batch", max_batch, 1)
        check_count("max_waiting", max_waiting, 0)
        check_count("cache_bytes", cache_bytes, 1)
        step, sample = _step_of(model), model.entry(SAMPLE)
        lengths = [config.context_length, config.rotary_limit]
        if not _is_paged(model):  # Decoder also refuses a graph that is no language model
            lengths.append(Decoder(model, config).cache.fixed_capacity)
        self.context_length = min(filter(None, lengths), default=None)
        self.vocabulary_size = _vocabulary_size(model, config)

        on_cuda = model.manifest.target == "cuda"
        chunk = prefill_chunk or _default_chunk(model)
        budget = cache_bytes or system.usable_memory() // 2
        limits = Limits(
            chunk,
            # Elsewhere a whole chunk takes as long as a hundred tokens of everyone else.
            chunk if prefill_chunk or on_cuda else defaults.PREFILL_CHUNK // 4,
            on_cuda,
            max_batch or (defaults.CUDA_MAX_BATCH if on_cuda else defaults.MAX_BATCH),
            max_waiting,
            budget,
            self.vocabulary_size,
            runs_ahead=bool(step and sample) and model.manifest.target in RUNS_AHEAD_ON,
            cache_may_overflow=model.manifest.kv_cache == "float16"
            and any(entry.spec.dtype == "float32" for entry in model.manifest.attention),
        )

        def start() -> tuple[Executor, Sampler]:
            executor = (
                RunExecutor(model, config, chunk, budget)
                if step is None
                else PagedExecutor(model, step, limits, preallocate=cache_bytes is not None)
            )
            return executor, DeviceSampler(sample) if sample else HostSampler(executor.read)

        self.driver = Driver(Scheduler(start, limits))


def check_count(name: str, value: object, least: int) -> None:
    """None passes, since it asks for the default."""
    if value is not None and not (isinstance(value, Integral) and int(value) >= least):
        raise GqaError(f"{name} must be a whole number, {least} or more, not {value!r:.40}.")


def _default_chunk(model: Model) -> int:
    if not isinstance(model, GpuModel):
        return defaults.PREFILL_CHUNK
    return math.ceil(min(defaults.GPU_PREFILL_CHUNK, model.most_tensor_bytes / _MOST_TOKEN_BYTES))


def _step_of(model: Model) -> Model | None:
    is_wrapped = "run" in vars(model)  # by a caller who wants to see, or change, every call
    return None if is_wrapped and not _is_paged(model) else model.entry(STEP)


def _is_paged(model: Model) -> bool:
    return any(info.name == TABLE for info in model.signature.inputs)


def _vocabulary_size(model: Model, config: ModelConfig) -> int | None:
    name = config.names["outputs.logits"]
    shape = next(info.shape for info in model.signature.outputs if info.name == name)
    return shape[-1] if shape and isinstance(shape[-1], int) else None

"""A compiled attention kernel as a `torch.library` operator."""

from __future__ import annotations

import hashlib
import os
from typing import Any

import numpy as np

from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.runtime.model import Model
from gqa_compiler.support.errors import GqaError
from gqa_compiler.targets.registry import load

try:
    import torch
except ModuleNotFoundError as error:
    raise GqaError('The PyTorch operator needs PyTorch: pip install ".[torch]"') from error

_TOTAL = "total_sequence_length"
_PASTS = ("past_key", "past_value")
_PRESENTS = ("present_key", "present_value")
_operators: dict[str, Any] = {}  # PyTorch keeps an operator for the life of the process


def attention_operator(
    folder: str | os.PathLike[str],
    index: int = 0,
    *,
    inplace: bool = False,
    threads: int | None = None,
) -> Any:
    """The artifact's attention kernel `index`, which takes the ONNX operator's inputs by name.

    total_sequence_length is an int. The result is (output, present_key, present_value), or with
    `inplace` only output, because the pasts are updated. output_qk follows if the kernel has it.
    """
    model = load(folder, torch.get_num_threads() if threads is None else threads)
    kernel, manifest = model.attention(index), model.manifest
    spec = manifest.attention[index].spec
    if inplace and not spec.has_past:
        raise GqaError(f"inplace needs a cache, and attention kernel {index} has no past inputs.")
    # torch.compile caches graphs on disk by operator name, so the name must fix the meaning.
    identity = repr((manifest.files, spec, model.threads, inplace))
    name = f"gqa_compiler::attention_{hashlib.sha256(identity.encode()).hexdigest()[:16]}"
    if name not in _operators:
        _operators[name] = _define(name, kernel, spec, inplace)
    return _operators[name]


def _define(name: str, kernel: Model, spec: AttentionSpec, inplace: bool) -> Any:
    written = _PASTS if inplace else ()
    wanted = [output for output in spec.output_types if not (inplace and output in _PRESENTS)]

    def packed(outputs: list[Any]) -> Any:
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def feed(role: str, value: Any) -> Any:
        if role != _TOTAL:
            return value.detach() if role in written else value.detach().contiguous()
        if not 0 <= value <= np.iinfo(np.int32).max:
            raise GqaError(f"{_TOTAL} is {value}, outside the range of int32.")
        return np.array(value, np.int32)

    def run(*values: Any) -> Any:
        feeds = {role: feed(role, x) for role, x in zip(spec.input_types, values, strict=True)}
        return packed(kernel.run(wanted, feeds, inplace=inplace))

    def describe(*values: Any) -> Any:
        given = dict(zip(spec.input_types, values, strict=True))
        sizes = {"total": given.get(_TOTAL)}
        for role in (*["past_key"] * spec.has_past, "query"):
            sizes |= {
                str(n): x for n, x in zip(spec.input_shapes[role], given[role].shape, strict=True)
            }
        shapes, types = spec.output_shapes(sizes, torch.sym_max), spec.output_types
        new = given["query"].new_empty
        return packed([new(shapes[n], dtype=getattr(torch, types[n])) for n in wanted])

    kinds = {_TOTAL: "SymInt"} | {role: f"Tensor({role}!)" for role in written}
    parameters = ", ".join(f"{kinds.get(role, 'Tensor')} {role}" for role in spec.input_types)
    schema = f"({parameters}) -> ({', '.join(['Tensor'] * len(wanted))})"
    operator = torch.library.custom_op(name, run, mutates_args=written, schema=schema)
    operator.register_fake(describe)
    return operator

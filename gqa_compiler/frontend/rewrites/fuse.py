"""Writes a model whose attention is GroupQueryAttention, for stock ONNX Runtime."""

from __future__ import annotations

import itertools
import os
from pathlib import Path

import onnx_ir as ir

from gqa_compiler.artifact.staging import scratch_folder
from gqa_compiler.frontend.loader.source import load_model
from gqa_compiler.frontend.rewrites.driver import rewrite_for_runtime
from gqa_compiler.model_files.external_data import data_locations
from gqa_compiler.model_files.obtain import ModelLike
from gqa_compiler.support.errors import GqaError, file_errors

MAX_INLINE_BYTES = 256 << 20  # of weights; protobuf stops at 2 GiB, and holds several copies
MIN_EXTERNAL_BYTES = 1024  # shape inference cannot read external tensors


def fuse(
    model: ModelLike,
    output: str | os.PathLike[str],
    *,
    right_padded: bool = False,
    overwrite: bool = False,
) -> list[str]:
    """Returns what was fused, and what was left alone and why."""
    source, path = load_model(model), Path(output)
    with file_errors(f"write {path}"):
        if path.is_dir():
            raise GqaError(f"{path} is a folder. Name the .onnx file to write.")
        protected = [source.files.graph, *_data_files(source.files.graph)] if source.files else []
        if _is_among(path, protected):
            raise GqaError(f"{path} is part of the source model. Choose another output.")
        _check_free(path, overwrite)
    report = rewrite_for_runtime(source.model, right_padded=right_padded)
    with file_errors(f"write {path}"):
        _check_free(path, overwrite)  # it may have come meanwhile
        _save(source.model, path, protected)
    return report


def _check_free(path: Path, overwrite: bool) -> None:
    if not path.exists() or not path.stat().st_size:
        return
    if path.suffix.lower() != ".onnx":
        raise GqaError(f"{path} exists and is not an .onnx file. Choose another output.")
    if not overwrite:
        raise GqaError(f"{path} exists. Choose another output, or replace it with --overwrite.")


def _data_files(model: Path) -> set[Path]:
    return {model.parent / name for name in data_locations(model)} if model.is_file() else set()


def _is_among(path: Path, files: list[Path]) -> bool:
    return path.exists() and any(file.exists() and path.samefile(file) for file in files)


def _data_path(path: Path, protected: list[Path]) -> Path:
    """A free name, or that of the weights of the output that is being replaced."""
    earlier = _data_files(path)
    names = (f"{path.name}.data{f'.{k}' if k else ''}" for k in itertools.count())
    return next(
        data
        for data in map(path.with_name, names)
        if not os.path.lexists(data) or (data in earlier and not _is_among(data, protected))
    )


def _save(model: ir.Model, path: Path, protected: list[Path]) -> None:
    """Writes aside and then renames, so a failed write leaves any earlier output as it was."""
    weights = [value.const_value for g in model.graphs() for value in g.initializers.values()]
    is_large = sum(weight.nbytes for weight in weights if weight is not None) > MAX_INLINE_BYTES
    data = _data_path(path, protected) if is_large else None
    path.parent.mkdir(parents=True, exist_ok=True)
    with scratch_folder(path.parent) as folder:
        staged = folder / path.name
        ir.save(
            model,
            staged,
            format="protobuf",
            external_data=data.name if data else None,
            size_threshold_bytes=MIN_EXTERNAL_BYTES,
            convert_attributes=True,
        )
        if data is not None:
            staged.with_name(data.name).replace(data)
        staged.replace(path)

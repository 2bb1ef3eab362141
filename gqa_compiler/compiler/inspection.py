"""Describes an ONNX model or a compiled artifact."""

from __future__ import annotations

import os
from pathlib import Path

from gqa_compiler.artifact.manifest import FILE_NAME, Manifest
from gqa_compiler.compiler.report import ModelReport
from gqa_compiler.support.errors import GqaError
from gqa_compiler.support.progress import Progress


def inspect(
    model: str | os.PathLike[str],
    *,
    variant: str | None = None,
    precision: str | None = None,
    progress: Progress | None = None,
) -> ModelReport | Manifest:
    """The manifest of an artifact, or what compiling a model would meet."""
    path = Path(model)
    if (path / FILE_NAME).exists():
        try:
            return Manifest.read(path)
        except GqaError:
            if not any(path.rglob("*.onnx")):  # a model's folder may hold someone else's manifest
                raise
    from gqa_compiler.compiler.analysis import analyze  # imports TVM, which artifacts do not need
    from gqa_compiler.model_files.obtain import Choice, obtain

    return analyze(obtain(model, Choice(variant, precision), progress))

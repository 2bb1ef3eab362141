"""Compiles a model as an artifact was compiled, for checks that the artifact itself cannot run."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx_ir as ir

from gqa_compiler.artifact.manifest import FORMAT_VERSION, Manifest
from gqa_compiler.support.errors import GqaError
from gqa_compiler.support.version import __version__


class CannotRebuildError(GqaError):
    """This machine lacks the artifact's compiler, its tools or the room."""


@contextmanager
def rebuilt(model: ir.Model, like: Manifest) -> Iterator[tuple[Path, Path]]:
    """Yields the model's file and its artifact, which are both temporary."""
    if (like.compiler_version, like.format_version) != (__version__, FORMAT_VERSION):
        raise CannotRebuildError(f"The artifact is from version {like.compiler_version}.")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        path, folder = Path(scratch, "model.onnx"), Path(scratch, "build")
        try:
            from gqa_compiler.compiler.compile import compile  # nothing else in verify needs TVM

            ir.save(model, path, external_data="model.data")
            compile(path, folder, like.target, arch=like.arch)
        except (GqaError, ImportError, OSError) as error:
            raise CannotRebuildError(str(error)) from error
        yield path, folder

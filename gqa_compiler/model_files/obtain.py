"""From what a user calls a model to ONNX files on this machine, downloaded or exported."""

from __future__ import annotations

import os
import posixpath
import re
import warnings
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import onnx

from gqa_compiler.model_files import checkpoint
from gqa_compiler.model_files.external_data import data_locations
from gqa_compiler.model_files.lookup import COMPANION_FILES, ModelFiles, only_variant, own_variants
from gqa_compiler.model_files.repository import Folder, HubRepository, Repository
from gqa_compiler.model_files.variants import (
    GRAPHS,
    Variants,
    embedding_of,
    listed,
    media_encoders,
    named_variant,
    variants_among,
)
from gqa_compiler.support.errors import GqaError, GqaWarning, file_errors
from gqa_compiler.support.progress import Progress

ModelLike = str | os.PathLike[str] | onnx.ModelProto | ModelFiles

_SCHEME = "hf://"
_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(.+))?", re.ASCII)
_PICKLES = {".bin", ".pt", ".pth"}


@dataclass(frozen=True)
class Choice:
    """Which published variant to take, or at what precision to export a checkpoint."""

    variant: str | None = None
    precision: str | None = None
    target: str = "cpu"
    recorded: bool = False  # by an earlier compile, so it yields where it does not apply


def obtain(
    model: ModelLike, choice: Choice, progress: Progress | None = None
) -> ModelFiles | onnx.ModelProto:
    say = progress or (lambda _: None)
    if choice.variant is not None and choice.precision is not None:
        raise GqaError(
            "Give --variant, for a published ONNX file, or --precision, to export the checkpoint, "
            "but not both."
        )
    if choice.precision not in (None, *checkpoint.PRECISIONS):
        known = ", ".join(checkpoint.PRECISIONS)
        raise GqaError(f"There is no precision {choice.precision!r}. Choose one of: {known}.")
    if isinstance(model, str | os.PathLike) and (repository := _repository(model, say)):
        return _from_repository(repository, choice, say)
    found = model if isinstance(model, onnx.ModelProto) else ModelFiles.find(model)
    if (choice.variant or choice.precision) and not choice.recorded:
        raise GqaError("--variant and --precision choose within a folder or a repository only.")
    return found


def _repository(model: str | os.PathLike[str], say: Progress) -> Repository | None:
    """None for a file, or for a path that leads nowhere. Only a string can be a model's name."""
    text = os.fspath(model)
    with file_errors(f"read {text}"):
        if os.path.lexists(text):
            return Folder(Path(text)) if Path(text).is_dir() else None
    name = _HUB_NAME.fullmatch(text.removeprefix(_SCHEME)) if isinstance(model, str) else None
    if name is None:
        return None
    if not text.startswith(_SCHEME):
        if text.lower().endswith(".onnx"):
            return None
        if os.path.lexists(owner := text.partition("/")[0]):
            raise GqaError(
                f"There is no model file or folder at {text}. It was taken for a path, because "
                f"{owner} exists here. For the model on Hugging Face, write {_SCHEME}{text}."
            )
    say(f"{text} is not a file or folder here. Looking it up on Hugging Face")
    return HubRepository(name[1], name[2], say)


def _from_repository(repository: Repository, choice: Choice, say: Progress) -> ModelFiles:
    label, variants = repository.label, variants_among(repository.names)
    exportable = checkpoint.is_checkpoint(repository)
    if choice.variant is not None and not (choice.recorded and choice.variant not in variants):
        return _published(repository, variants, named_variant(variants, choice.variant, label))
    candidates = own_variants(variants) if isinstance(repository, Folder) else variants
    if exportable and (choice.precision or len(candidates) != 1):
        return _exported(repository, candidates, choice, say)
    if not variants:
        raise GqaError(f"{label} holds no .onnx file{_other_weights(repository)}.")
    if choice.precision and not choice.recorded:
        raise GqaError(
            f"{label} holds no safetensors checkpoint for --precision to export. Choose among its "
            f"ONNX files with --variant:{listed(variants)}"
        )
    if isinstance(repository, Folder):
        return _published(repository, variants, only_variant(Path(label), variants))
    if len(variants) > 1:
        heading = f"{label} has several variants. Choose one with --variant:"
        raise GqaError(heading + listed(variants))
    return _published(repository, variants, next(iter(variants)))


def _exported(
    repository: Repository, variants: Variants, choice: Choice, say: Progress
) -> ModelFiles:
    precision = choice.precision or checkpoint.DEFAULT_PRECISION
    if variants and not choice.precision:
        warnings.warn(
            f"{repository.label} has several ONNX variants and none was chosen, so its checkpoint "
            f"is exported. To take one of them, add --variant:{listed(variants)}",
            GqaWarning,
            stacklevel=2,
        )
    graph = checkpoint.export(repository, precision, choice.target, say)
    return ModelFiles(graph, precision=precision)


def _published(repository: Repository, variants: Variants, variant: str) -> ModelFiles:
    graph, names = variants[variant], repository.names
    if kinds := media_encoders(graph, names):
        checkpoint.warn_of_media_encoders(repository.label, kinds)
    embedding = embedding_of(graph, names)
    graphs = [graph, *filter(None, [embedding])]
    folder = repository.fetch(map(str, graphs))
    if not isinstance(repository, Folder):
        repository.fetch(sorted(_needed_by(graphs, folder).intersection(names)))
    chosen = variant if len(variants) > 1 else None
    return ModelFiles(folder / graph, folder / embedding if embedding else None, chosen)


def _needed_by(graphs: list[PurePosixPath], folder: Path) -> set[str]:
    home = graphs[0].parent
    homes = [home, home.parent] if home.name == GRAPHS else [home]
    data = {location for graph in graphs for location in data_locations(folder / graph)}
    return {str(place / name) for place in homes for name in COMPANION_FILES} | {
        posixpath.normpath(home / location) for location in data
    }


def _other_weights(repository: Repository) -> str:
    suffixes = {PurePosixPath(name).suffix for name in repository.names if "/" not in name}
    if ".safetensors" in suffixes:
        return f", and its safetensors files lack a {checkpoint.CONFIG} or an index"
    if ".gguf" in suffixes:
        return " and no safetensors checkpoint. GGUF files are not read"
    if suffixes & _PICKLES and checkpoint.CONFIG in repository.names:
        return " and no safetensors checkpoint. Its weights are pickles, which could run code"
    return ""

"""Finds a model's files: its graph, its weights, and the tokenizer and settings beside it."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from gqa_compiler.model_files.settings import JsonFile, read_text
from gqa_compiler.model_files.variants import GRAPHS, Variants, embedding_of, listed, variants_among
from gqa_compiler.support.errors import GqaError, file_errors

# Text generation needs these, so they travel with the artifact.
COMPANION_FILES = (
    "chat_template.jinja",
    "genai_config.json",
    "generation_config.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
)
_DEEPER = ("*/*.onnx", "*/*/*.onnx")  # as in a repository with a folder for each device
_SHARED_BLOBS = ".huggingface-shared-blobs"  # marks the store that a cache's repositories share


@dataclass(frozen=True)
class ModelFiles:
    """A model may come from a stranger, so neither its names nor its links reach other files."""

    graph: Path
    embedding: Path | None = None  # a graph that turns token ids into the first one's inputs
    variant: str | None = None  # its name, if it was chosen among several
    precision: str | None = None  # if it was exported from a checkpoint

    @staticmethod
    def find(location: str | os.PathLike[str] | ModelFiles) -> ModelFiles:
        """From the graph's file, or a builder's or a model hub's folder that holds one model."""
        if isinstance(location, ModelFiles):
            return location
        path = Path(location)
        with file_errors(f"read {path}"):
            if path.is_file():
                return ModelFiles(path)
            if not path.is_dir():
                raise GqaError(f"There is no model file or folder at {path}.")
        variants = variants_among(names := names_below(path))
        graph = variants[only_variant(path, variants)]
        embedding = embedding_of(graph, names)
        return ModelFiles(path / graph, path / embedding if embedding else None)

    def weights(self, location: str) -> Path:
        """The file that the graph names as its external data."""
        path, named = self.graph.parent / location, Path(location)
        # A link may lead to the other homes, but a name may not.
        climbs = named.is_absolute() or ".." in named.parts
        homes = [_real(self.graph.parent)] if climbs else list(self._homes())
        if "\0" in location or not _lies_in(path, homes):
            raise GqaError(f"The external data {location!r} lies outside the model's folder.")
        if path.exists() and not path.is_file():  # reading a pipe would never end
            raise GqaError(f"The external data {location!r} is not a file.")
        return path

    def companion(self, name: str) -> Path | None:
        folders = _with_parent(Path(os.path.abspath(self.graph.parent)))  # noqa: PTH100
        path = next((folder / name for folder in folders if os.path.lexists(folder / name)), None)
        if path is None:
            return None
        homes = [*map(_real, folders), *(f for home in self._homes() for f in _with_parent(home))]
        if not _lies_in(path, homes):
            raise GqaError(f"{path} is a link that leads outside the model's folder. Copy it in.")
        with file_errors(f"read {path}"):
            if not path.is_file():
                raise GqaError(f"{path} is not a file, or is a link to one that is missing.")
        return path

    def settings(self, name: str) -> JsonFile | None:
        return JsonFile(path, read_text(path)) if (path := self.companion(name)) else None

    def copy_companions(self, folder: Path) -> None:
        for name in COMPANION_FILES:
            if path := self.companion(name):
                shutil.copyfile(path, folder / name)

    def _homes(self) -> Iterator[Path]:
        """The graph's folder, those that its links lead through, and a hub cache's blobs."""
        path = self.graph
        while True:
            yield (folder := _real(path.parent))
            for snapshots in folder.parents:
                if snapshots.name == "snapshots" and "--" in snapshots.parent.name:
                    yield snapshots.parent / "blobs"
                    if ((shared := snapshots.parent.parent / "blobs") / _SHARED_BLOBS).exists():
                        yield shared
            if not (path.is_symlink() and path.exists()):
                return
            path = folder / path.readlink()


def names_below(folder: Path) -> list[str]:
    """What lies in a folder, and the graphs in the folders below it."""
    with file_errors(f"read {folder}"):
        paths = [*folder.iterdir(), *(path for glob in _DEEPER for path in folder.glob(glob))]
    return sorted(path.relative_to(folder).as_posix() for path in paths)


def own_variants(variants: Variants) -> Variants:
    """A graph in some folder below is never taken unasked."""
    return {name: g for name, g in variants.items() if str(g.parent) in (".", GRAPHS)}


def only_variant(folder: Path, variants: Variants) -> str:
    if len(near := own_variants(variants)) == 1:
        return next(iter(near))
    if not variants:
        raise GqaError(f"{folder} holds no .onnx file.")
    fault = "several models" if near else "no .onnx file itself, only its folders do"
    paths = {name: PurePosixPath(folder / graph) for name, graph in (near or variants).items()}
    raise GqaError(f"{folder} holds {fault}. Name one, or choose it with --variant:{listed(paths)}")


def _with_parent(folder: Path) -> list[Path]:
    return [folder, folder.parent] if folder.name == GRAPHS else [folder]


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Path.resolve raises on a loop of links


def _lies_in(path: Path, homes: list[Path]) -> bool:
    return any(map(_real(path).is_relative_to, homes))

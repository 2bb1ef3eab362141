"""Sorts the .onnx files of a folder or a repository into the variants of one model."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath

from gqa_compiler.support.errors import GqaError

GRAPHS = "onnx"  # A model hub keeps the graphs in this folder, and the tokenizer above it.
# The names are those of Optimum, transformers.js and onnxruntime-genai.
_WHOLE = re.compile(r"(?:decoder_model_merged|model)(?:_(.+))?")
_BRANCH = re.compile(r"decoder(?:_with_past)?_model(_.+)?")
_EMBEDDING = re.compile(r"embed_tokens(_.+)?|(.+-)?embedding")
_MEDIA_ENCODER = re.compile(r"(?:.+-)?(vision|audio|speech)(?:_encoder(?:_.+)?)?")
_DRAFTER = "mtp"
_ALIASES = {"q8": "quantized"}

Variants = Mapping[str, PurePosixPath]


def variants_among(names: Iterable[str]) -> Variants:
    """Each variant's name and main graph. A graph that only serves another is left out."""
    graphs = sorted(PurePosixPath(name) for name in names if name.endswith(".onnx"))
    homes = {graph.parent for graph in graphs if not _is_accessory(graph)}
    main = [
        graph
        for graph in graphs
        if not (_is_accessory(graph) and graph.parent in homes) and _merged(graph) not in graphs
    ]
    uses = Counter(map(_short_name, main))
    return {_short_name(g) if uses[_short_name(g)] == 1 else str(g): g for g in main}


def named_variant(variants: Variants, wanted: str, owner: object) -> str:
    """Also takes the graph's file name or path."""
    for name in (wanted, _ALIASES.get(wanted, wanted)):
        if name in variants:
            return name
    files = [name for name, g in variants.items() if wanted in (str(g), g.name, g.stem)]
    if len(files) == 1:
        return files[0]
    if not variants:
        raise GqaError(f"{owner} holds no .onnx file, so it has no variant {wanted!r}.")
    raise GqaError(f"{owner} has no variant {wanted!r}. It has:{listed(variants)}")


def listed(variants: Variants) -> str:
    width = max(map(len, variants))
    return "".join(f"\n  {name:{width}}  {graph}" for name, graph in variants.items())


def embedding_of(graph: PurePosixPath, names: Iterable[str]) -> PurePosixPath | None:
    """The graph beside a decoder that turns token ids into its inputs, of the same precision."""
    beside = {path.stem: path for path in _beside(graph, names) if _EMBEDDING.fullmatch(path.stem)}
    whole = _WHOLE.fullmatch(graph.stem)
    twin = f"embed_tokens_{whole[1]}" if whole and whole[1] else "embed_tokens"
    only = next(iter(beside.values())) if len(beside) == 1 else None
    return beside.get(twin) or beside.get("embed_tokens") or only


def media_encoders(graph: PurePosixPath, names: Iterable[str]) -> list[str]:
    """Which of "vision" and "audio" have an encoder beside the graph."""
    matches = (_MEDIA_ENCODER.fullmatch(path.stem) for path in _beside(graph, names))
    return sorted({match[1].replace("speech", "audio") for match in matches if match})


def _beside(graph: PurePosixPath, names: Iterable[str]) -> list[PurePosixPath]:
    paths = (PurePosixPath(name) for name in names if name.endswith(".onnx"))
    return [path for path in paths if path.parent == graph.parent and path != graph]


def _is_accessory(graph: PurePosixPath) -> bool:
    stem = graph.stem
    return stem == _DRAFTER or bool(_EMBEDDING.fullmatch(stem) or _MEDIA_ENCODER.fullmatch(stem))


def _merged(graph: PurePosixPath) -> PurePosixPath | None:
    """The merged decoder that this graph would be one branch of."""
    branch = _BRANCH.fullmatch(graph.stem)
    return graph.with_stem(f"decoder_model_merged{branch[1] or ''}") if branch else None


def _short_name(graph: PurePosixPath) -> str:
    folders = [part for part in graph.parent.parts if part != GRAPHS]
    whole = _WHOLE.fullmatch(graph.stem)
    ending = whole[1] if whole else graph.stem
    unsuffixed = "fp32" if graph.parent.name == GRAPHS else graph.stem
    return "/".join(filter(None, [*folders, ending])) or unsuffixed

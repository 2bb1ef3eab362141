"""manifest.json: what an artifact holds and how to call it. Imports only the standard library."""

from __future__ import annotations

import hashlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from gqa_compiler.artifact import swap
from gqa_compiler.artifact.typed_json import restored
from gqa_compiler.attention.buckets import Bucket
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.errors import GqaError, file_errors, refuse_lfs_pointer

FILE_NAME = "manifest.json"
FORMAT_VERSION = 1
PRODUCER = "gqa_compiler"
ORT_LIBRARY = "libgqa_ort.so"
WEIGHTS_FILE = "weights.bin"
MAX_BYTES = 64 << 20  # a model of 100 layers takes about 0.2 MB
ELEMENT_TYPES = (
    "float32", "float16", "bfloat16", "float64", "float8_e4m3fn", "bool",
    "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
)  # fmt: skip


@dataclass(frozen=True)
class TensorInfo:
    name: str
    dtype: str  # NumPy's name
    shape: list[int | str | None]  # with the sizes that the compiler derived filled in
    declared_shape: list[int | str | None]  # as in the ONNX file


@dataclass(frozen=True)
class Signature:
    """How to call one program of the library."""

    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    caches: dict[str, str]  # each present output, and the past input that it continues
    growing: list[str]  # presents that cannot share their past's buffer
    last_token: bool  # whether the logits can be limited to the last position


@dataclass(frozen=True)
class BucketInfo:
    """The schedule that serves one range of shapes."""

    bucket: Bucket
    knobs: dict[str, bool | int | str]
    source: str  # where the knobs came from
    record: str | None = None  # the id of the tuning record


@dataclass(frozen=True)
class MatMulInfo:
    """The schedules of the products with a constant matrix of one shape."""

    depth: int
    width: int
    dtype: str
    buckets: list[BucketInfo]


@dataclass(frozen=True)
class AttentionInfo:
    """One distinct attention kernel, which can also be called on its own."""

    spec: AttentionSpec
    nodes: list[str]
    buckets: list[BucketInfo]
    signature: Signature


@dataclass(frozen=True)
class FileInfo:
    size: int
    sha256: str

    @staticmethod
    def of(path: Path) -> FileInfo:
        with path.open("rb") as file:
            return FileInfo(path.stat().st_size, hashlib.file_digest(file, "sha256").hexdigest())

    @staticmethod
    def of_folder(folder: Path) -> dict[str, FileInfo]:
        return {path.name: FileInfo.of(path) for path in sorted(folder.iterdir())}


@dataclass(frozen=True)
class Manifest:
    compiler_version: str
    target: str
    arch: str
    library: str
    signature: Signature
    attention: list[AttentionInfo]
    rewrites: list[str]  # what was fused, and what was left alone and why
    files: dict[str, FileInfo]
    matmuls: list[MatMulInfo] = field(default_factory=list)
    # If so, the signature and program 0 are those of the first attention kernel.
    attention_only: bool = field(default=False, kw_only=True)
    # Past this many tokens the graph changes its rotary tables, which makes cached keys stale.
    rotary_switch: int | None = field(default=None, kw_only=True)

    def write(self, folder: Path) -> None:
        content = {"producer": PRODUCER, "format_version": FORMAT_VERSION} | asdict(self)
        (folder / FILE_NAME).write_text(json.dumps(content, indent=1) + "\n")

    @staticmethod
    def read(folder: Path) -> Manifest:
        path = folder / FILE_NAME
        with file_errors(f"read {path}"), swap.reading(folder):
            if not path.is_file():
                raise GqaError(f"{folder} is not a compiled artifact: it has no {FILE_NAME}.")
            if path.stat().st_size > MAX_BYTES:
                raise GqaError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB.")
            refuse_lfs_pointer(path)
            text = path.read_bytes()
        try:
            content = json.loads(text)
            _check_version(content, path)
            return _parse(content)
        except (ValueError, RecursionError) as error:
            raise GqaError(f"{path} is damaged: {error}") from error

    def file_groups(self) -> dict[str, list[str]]:
        """For reports: each file alone, except the WGSL modules, of which there are dozens."""
        groups: dict[str, list[str]] = {}
        for name in self.files:
            groups.setdefault("*.wgsl" if name.endswith(".wgsl") else name, []).append(name)
        return groups

    def check_file(self, folder: Path, name: str, *, content: bool) -> None:
        """Raises unless the file has its recorded size and, if asked, its recorded content."""
        path, recorded = folder / name, self.files[name]
        with file_errors(f"read {path}"):
            size = path.stat().st_size
            if size != recorded.size:
                refuse_lfs_pointer(path)
                raise GqaError(f"{path} is damaged: it has {size} bytes, not {recorded.size}.")
            if content and FileInfo.of(path) != recorded:
                raise GqaError(f"{path} is damaged: its checksum differs from the manifest's.")


def _check_version(content: Any, path: Path) -> None:
    version = content.get("format_version") if isinstance(content, dict) else None
    if type(version) is not int:
        raise ValueError("it has no format_version")
    if version != FORMAT_VERSION:
        raise GqaError(
            f"{path} has format version {version}, but this release reads version "
            f"{FORMAT_VERSION}. Upgrade gqa_compiler or compile the model again."
        )


def _parse(content: dict[str, Any]) -> Manifest:
    del content["format_version"]
    if content.pop("producer", None) != PRODUCER:
        raise ValueError("another program wrote it")
    try:
        manifest: Manifest = restored(Manifest, content)
    except GqaError as error:  # an impossible spec
        raise ValueError(error) from error
    if manifest.library not in manifest.files or any(Path(n).name != n for n in manifest.files):
        raise ValueError("its list of files is wrong")
    for signature in [manifest.signature, *(entry.signature for entry in manifest.attention)]:
        _check_signature(signature)
    return manifest


def _check_signature(signature: Signature) -> None:
    for info in signature.inputs + signature.outputs:
        if info.dtype not in ELEMENT_TYPES:
            raise ValueError(f"{info.name!r} has the unknown type {info.dtype!r}")
    inputs, outputs = ({t.name for t in side} for side in (signature.inputs, signature.outputs))
    for present, past in signature.caches.items():
        if present not in outputs or past not in inputs:
            raise ValueError(f"the cache {present!r} is not among the inputs and outputs")

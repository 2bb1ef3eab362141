"""From an ONNX model to an artifact folder."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from gqa_compiler.artifact.manifest import Manifest
from gqa_compiler.artifact.staging import staged
from gqa_compiler.compiler import pipeline
from gqa_compiler.compiler.phase import PhaseRunner
from gqa_compiler.frontend.loader.source import ModelLike
from gqa_compiler.support.errors import file_errors
from gqa_compiler.support.progress import Progress
from gqa_compiler.targets.registry import make_backend
from gqa_compiler.tuning_db.lookup import RecordLookup
from gqa_compiler.tuning_db.stores import Location


def compile(
    model: ModelLike,
    output: str | os.PathLike[str],
    target: str = "cpu",
    *,
    arch: str | None = None,
    db: Location | Sequence[Location] = (),
    shipped_records: bool = True,
    attention_only: bool = False,
    dump_ir: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
) -> Manifest:
    """Compiles an .onnx file, a folder that holds one, or a ModelProto into the folder `output`.

    arch defaults to this machine's. dump_ir names a folder that gets the IR after each phase.
    db names databases of tuning records, as folders or fsspec URLs; the first one wins.
    attention_only compiles just the GroupQueryAttention nodes, for use inside another runtime.
    """
    lookup = RecordLookup(
        [db] if isinstance(db, str | os.PathLike) else db, shipped=shipped_records
    )
    backend = make_backend(target, arch, lookup)
    run = PhaseRunner(None if dump_ir is None else Path(dump_ir), progress)
    module = run(pipeline.frontend(backend, attention_only=attention_only), model)
    with file_errors(f"write {output}"), staged(Path(output)) as folder:
        return run(pipeline.code_generation(backend, folder), module)

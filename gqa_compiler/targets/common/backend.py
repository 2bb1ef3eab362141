"""What the compiler needs from a target."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol, runtime_checkable

from tvm.ir import Var
from tvm.tirx import PrimFunc

from gqa_compiler.artifact.manifest import BucketInfo, LibraryInfo
from gqa_compiler.artifact.weights_file import Shard
from gqa_compiler.attention.node_form import NodeForm
from gqa_compiler.attention.spec import AttentionSpec
from gqa_compiler.ir import ops
from gqa_compiler.ir.plan import Plan


@runtime_checkable
class OrtBackend(Protocol):
    """A target whose attention kernels can replace ONNX Runtime's."""

    def export_for_ort(
        self,
        plans: Sequence[Plan],
        kernels: Mapping[str, PrimFunc],
        nodes: Mapping[NodeForm, int],
        folder: Path,
    ) -> LibraryInfo:
        """Writes the custom operator's library. `nodes` gives the index of each form's plan."""


class Backend(Protocol):
    arch: str
    panel: int  # columns in a panel of packed weights
    quantized_panel: int  # and of quantized ones
    most_shard_bytes: int | None  # in one file of weights
    multiplies_halves: bool  # a product with 16-bit weights needs its input in their type

    def kernel(self, op: ops.Op) -> list[PrimFunc]:
        """The function that a call runs, then the functions that it calls."""

    def generic_kernel(self, function: PrimFunc, inputs: int, sizes: Sequence[Var]) -> PrimFunc:
        """TVM's loops for an ordinary operator, taking `sizes` after the first `inputs`."""

    def buckets(self, spec: AttentionSpec) -> list[BucketInfo]: ...

    def export(
        self,
        plans: Sequence[Plan],
        kernels: Mapping[str, PrimFunc],
        shards: Sequence[Shard],
        folder: Path,
    ) -> list[LibraryInfo]:
        """Writes the code, with one program for each plan. The most portable library is first."""

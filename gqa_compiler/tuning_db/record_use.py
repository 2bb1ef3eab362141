"""Says how many of a model's kernels took a record, and why a database served none."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from gqa_compiler.artifact.manifest import BucketInfo, RecordUse
from gqa_compiler.tuning_db.records import Record
from gqa_compiler.tuning_db.space import Space

Choices = Sequence[tuple[Space, Sequence[BucketInfo]]]
_MOST_NAMES = 4


def record_use(
    choices: Choices, databases: Mapping[str, Sequence[Record]], threads: int
) -> RecordUse:
    """`databases` are the user's. A kernel counts once, however many machines it is built for."""
    taken = [(space, info) for space, infos in choices for info in infos if info.record]
    # A kernel whose buckets have several sources counts under the best.
    ranked = sorted(taken, key=lambda pair: (pair[1].source.startswith("nearest"), pair[1].source))
    sources = Counter({space.workload: info.source for space, info in ranked[::-1]}.values())
    changed = {s.workload for s, x in taken if x.knobs != _default(s, x)}
    ids, notes = {info.record for _, info in taken}, []
    for name, records in databases.items():
        used = [x for x in records if x.kind == "winner" and x.id in ids]
        if not used:
            cause = _cause(records, [space for space, _ in choices])
            notes.append(f"No kernel took a record from {name}: {cause}.")
        elif others := {x.threads for x in used} - {threads, None}:
            notes.append(
                f"Records from {name} were timed with --threads {_some(others)}. It has none for "
                f"those kernels with --threads {threads}."
            )
    kernels, tuned = ({space.workload for space, _ in pairs} for pairs in (choices, taken))
    return RecordUse(len(kernels), len(tuned), len(changed), dict(sorted(sources.items())), notes)


def _default(space: Space, info: BucketInfo) -> object:
    return next(task.default for task in space.tasks() if task.bucket == info.bucket)


def _cause(records: Sequence[Record], spaces: Sequence[Space]) -> str:
    """The first condition that no record meets."""
    if not spaces:
        return "the model has no kernel that can be tuned"
    if not records:
        return "it is empty"
    target, archs = spaces[0].target, {space.arch for space in spaces}
    if not (on_target := [x for x in records if x.key.target == target]):
        return f"its records are for --target {_some(x.key.target for x in records)}, not {target}"
    if not (on_arch := [x for x in on_target if x.key.arch in archs]):
        theirs = _some(x.key.arch for x in on_target)
        return f"its records are for --arch {theirs}, not {_some(archs)}"
    versions = {space.workload: space.version for space in spaces}
    if not (own := [x for x in on_arch if x.key.spec in versions]):
        return "its records are for kernels of other shapes or types"
    if not (current := [x for x in own if x.key.schedule_version == versions[x.key.spec]]):
        return "its records are from a release with other kernels. `gqac tune` renews them"
    if not any(x.kind == "winner" for x in current):
        return "its searches are unfinished. `gqac tune --trials 0` finishes them"
    return "its winners are outside the search space, or an earlier --db has those kernels too"


def _some(names: Iterable[object]) -> str:
    distinct = sorted({str(name) for name in names})
    return ", ".join(distinct[:_MOST_NAMES] + ["and others"] * (len(distinct) > _MOST_NAMES))

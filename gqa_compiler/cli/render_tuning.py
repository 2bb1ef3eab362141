"""How tuning and its databases read on a terminal."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from gqa_compiler.cli.render import count, settings
from gqa_compiler.cli.terminal import line, table

if TYPE_CHECKING:
    from gqa_compiler.tuning.measure.report import TuneReport
    from gqa_compiler.tuning.upkeep import Change, Listing
    from gqa_compiler.tuning_db.records import Record


def tuned(report: TuneReport) -> None:
    from gqa_compiler.ir.workloads import describe

    rows = [
        (
            describe(bucket.key.spec),
            bucket.key.bucket.name,
            "the default" if bucket.keeps_default else settings(bucket.winner.knobs),
            len(bucket.gains),
            *_times(bucket.winner),
        )
        for bucket in report.buckets
    ]
    if rows:
        table("Winners", ["spec", "bucket", "knobs", "trials", "ms", "gain"], rows, numbers=3)
    line(
        f"{count(report.trials, 'trial')} in {report.seconds:.1f} s, recorded in {report.database}."
    )


def exported(candidates: int, bundle: Path) -> None:
    line(f"Wrote {count(candidates, 'candidate')} to {bundle}.")
    line("Next, on the device: gqac measure BUNDLE -o RESULTS")


def listing(report: Listing) -> None:
    from gqa_compiler.ir.workloads import describe

    rows = [
        (
            describe(search.key.spec),
            search.key.bucket.name,
            f"{search.key.target} {search.key.arch}",
            search.status,
            search.winner_id or "-",
            settings(search.winner.knobs) if search.winner else "no winner yet",
            search.trials,
            *_times(search.winner),
        )
        for search in report.searches
    ]
    if rows:
        columns = ["spec", "bucket", "device", "status", "record", "knobs", "trials", "ms", "gain"]
        table("Searches", columns, rows, numbers=3)
    line(f"{count(report.records, 'record')}, {count(len(report.damaged), 'damaged line')}.")


def change(report: Change) -> None:
    line(
        f"Added {report.added} and removed {report.removed}: {report.location} holds "
        f"{count(report.records, 'record')}."
    )


def planned_change(report: Change) -> None:
    line(f"Would remove {count(report.removed, 'record')} and keep {report.records}.")


def _times(record: Record | None) -> tuple[str, str]:
    if record is None or record.seconds is None:
        return "-", "-"
    return f"{record.seconds * 1e3:.4g}", f"{record.gain:.2f}x"

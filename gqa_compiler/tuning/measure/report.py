"""What a run of the tuner returns, and its drawing as a page that needs nothing else."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from importlib import resources
from itertools import accumulate
from pathlib import Path

from gqa_compiler.ir.workloads import describe
from gqa_compiler.support.errors import GqaError, file_errors
from gqa_compiler.tuning.measure.judge import History
from gqa_compiler.tuning_db.records import Key, Record

_FIRST_LINE = "<!doctype html><!-- gqac tune -->"


@dataclass(frozen=True)
class BucketReport:
    key: Key
    gains: list[float]  # of each trial in the database, in order; 0 for a failure
    winner: Record
    keeps_default: bool


@dataclass(frozen=True)
class TuneReport:
    database: str
    trials: int  # of this run
    seconds: float
    buckets: list[BucketReport]  # those that have a winner

    @staticmethod
    def of(database: str, trials: int, seconds: float, histories: Iterable[History]) -> TuneReport:
        buckets = []
        for history in histories:
            if winner := history.winner:
                ordered = sorted(history.records, key=lambda record: record.trial)
                gains = [record.gain for record in ordered if record.kind != "winner"]
                is_default = winner.knobs == history.contest.default
                buckets.append(BucketReport(winner.key, gains, winner, is_default))
        return TuneReport(database, trials, seconds, buckets)


def check_writable(path: Path) -> None:
    """Call before a search, so that a slip costs neither the search's time nor a file."""
    with file_errors(f"write {path}"):
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists():
            with path.open("rb") as file:
                if file.read(len(_FIRST_LINE)) not in (b"", _FIRST_LINE.encode()):
                    raise GqaError(f"{path} is not an earlier report. Choose another name.")


def draw(report: TuneReport, path: Path) -> None:
    from jinja2 import Environment, StrictUndefined

    check_writable(path)
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    source = resources.files(__package__).joinpath("report.html").read_text("utf-8")
    page = environment.from_string(source).render(
        report=report,
        describe=describe,
        best_so_far=lambda gains: list(accumulate(gains, max, initial=1.0)),
    )
    with file_errors(f"write {path}"):
        path.write_text(f"{_FIRST_LINE}\n{page}\n", "utf-8")

"""Compares the XGBoost-guided search with a random one, at equal budgets. Prints Markdown.

For one seed, both open with the same eight neighbours of the default, so those are left out of
the columns on trials.
"""

from __future__ import annotations

import argparse
import statistics
from tempfile import TemporaryDirectory

from attention import geometry
from markdown_table import print_header, print_row

import gqa_compiler
from gqa_compiler.attention.onnx_form import attention_model
from gqa_compiler.tuning.search.agenda import BATCH


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--geometry", type=geometry, default="llama3-8b")
    parser.add_argument("--bucket", default="decode-8k")
    parser.add_argument("--trials", type=int, default=32)
    parser.add_argument("--seed", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    model = attention_model(options.geometry[1])
    print_header("Strategy", "Seed", "Median trial", "Best trial", "Winner, timed again", "Seconds")
    for seed in options.seed:
        for strategy in ("xgboost", "random"):
            search = gqa_compiler.SearchOptions(
                trials=options.trials,
                buckets=[options.bucket],
                strategy=strategy,
                seed=seed,
                shipped_records=False,
            )
            with TemporaryDirectory() as db:
                report = gqa_compiler.tune(model, db, search)
            (bucket,) = report.buckets
            later = bucket.gains[BATCH:]
            gains = statistics.median(later), max(later), bucket.winner.gain
            print_row(strategy, seed, *(f"{gain:.2f}" for gain in gains), f"{report.seconds:.0f}")


if __name__ == "__main__":
    main()

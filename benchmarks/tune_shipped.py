"""Tunes the benchmark's geometries on this machine. The winners can then be shipped.

python benchmarks/tune_shipped.py work/
gqac db merge work/ -o tuning_logs/ && gqac db prune tuning_logs/ --stale
"""

from __future__ import annotations

import argparse

from attention import GEOMETRIES, geometry
from markdown_table import print_header, print_row

import gqa_compiler
from gqa_compiler.attention.onnx_form import attention_model
from gqa_compiler.tuning.upkeep import merge
from gqa_compiler.tuning_db.lookup import shipped_database


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("db", help="the database to work in")
    parser.add_argument("--geometry", type=geometry, nargs="+", default=map(geometry, GEOMETRIES))
    parser.add_argument("--bucket", nargs="+", default=["decode", "prefill-long"])
    parser.add_argument("--trials", type=int, default=64, help="for each geometry")
    options = parser.parse_args()
    merge([shipped_database().name], options.db)  # stale winners seed the search
    search = gqa_compiler.SearchOptions(trials=options.trials, buckets=options.bucket)
    print_header("Geometry", "Bucket", "Trials", "Gain", "Seconds a trial")
    for name, spec in options.geometry:
        report = gqa_compiler.tune(attention_model(spec), options.db, search)
        pace = f"{report.seconds / max(report.trials, 1):.2f}"
        for found in report.buckets:
            print_row(
                name, found.key.bucket.name, len(found.gains), f"{found.winner.gain:.2f}", pace
            )


if __name__ == "__main__":
    main()

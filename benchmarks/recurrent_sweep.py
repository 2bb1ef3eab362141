"""Checks seeded linear attention and convolution nodes against their float64 references.

python -m benchmarks.recurrent_sweep [--target T] [--first SEED] [--seeds N]
"""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import gqa_compiler
from tests.helpers.recurrent_models import KINDS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=24)
    options, failures = parser.parse_args(), 0
    for seed in range(options.first, options.first + options.seeds):
        for kind in KINDS:
            node = kind(seed)
            with TemporaryDirectory() as scratch:
                try:
                    gqa_compiler.compile(node.model, Path(scratch, "build"), target=options.target)
                    node.check(gqa_compiler.load(Path(scratch, "build")))
                except (AssertionError, gqa_compiler.GqaError) as error:
                    failures += 1
                    print(f"{kind.__name__}({seed}): {node.label}\n{error!s:.700}", flush=True)
    print(f"{failures} of {options.seeds * len(KINDS)} failed")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())

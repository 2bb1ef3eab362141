"""Holds seeded random graphs against ONNX Runtime, and prints each one that fails.

python -m benchmarks.graph_sweep --graphs 2000 --target webgpu
"""

import argparse
import sys
from collections import Counter

from tests.helpers.graph_sweep import FAILED, REFUSED, Sweep, report, types_of
from tests.helpers.random_graphs import random_graph


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--graphs", type=int, default=2000, help="from each seed, counting up")
    parser.add_argument("--seed", type=int, nargs="+", default=[0])
    parser.add_argument("--target", default="cpu")
    options = parser.parse_args()
    seeds = [first + i for first in options.seed for i in range(options.graphs)]
    graphs = (random_graph(seed, types_of(options.target)) for seed in seeds)
    counts, nodes = Counter(), 0
    for graph, verdict, reason in Sweep(options.target).outcomes(graphs):
        counts[f"{verdict}: {reason}" if verdict == REFUSED else verdict] += 1
        nodes += len(graph.nodes)
        if verdict == FAILED:
            print(report(graph, reason), flush=True)
    print(f"{len(seeds)} graphs of {nodes} nodes on {options.target}")
    for verdict, count in counts.most_common():
        print(f"{count:6} {verdict}")
    sys.exit(counts[FAILED] > 0)


if __name__ == "__main__":
    main()

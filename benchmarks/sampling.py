"""Times the entry point "sample", beside the NumPy sampler: python -m benchmarks.sampling.

Flat logits, as random weights give, are the worst case for top-p. On CUDA the time is the GPU's.
"""

import argparse
import tempfile
import timeit
from functools import partial

import gqa_compiler
from benchmarks.markdown_table import print_header, print_row
from gqa_compiler import Sampling
from gqa_compiler.generation.host_sampler import choose
from gqa_compiler.targets.common.stopwatch import Probe
from gqa_compiler.targets.registry import make_stopwatch
from tests.helpers.sampling import sample_feeds, sampler_model
from tests.helpers.text_models import normal

SETTINGS = {
    "greedy": {},
    "temperature": {"temperature": 0.8},
    "top-k 50": {"temperature": 0.8, "top_k": 50},
    "top-p 0.9": {"temperature": 0.8, "top_p": 0.9},
    "top-k 50, top-p 0.9": {"temperature": 0.8, "top_k": 50, "top_p": 0.9},
    "min-p 0.05": {"temperature": 0.8, "min_p": 0.05},
}
SPREADS = {"peaked": 4.0, "flat": 0.5}  # the logits' standard deviation


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--arch")
    parser.add_argument("--vocabulary", type=int, default=151_936)
    options = parser.parse_args()
    dtype = "float32" if options.target == "cpu" else "float16"
    with tempfile.TemporaryDirectory() as folder:
        model = sampler_model(options.vocabulary, dtype.replace("32", ""))
        gqa_compiler.compile(model, folder, target=options.target, arch=options.arch)
        model = gqa_compiler.load(folder)

    def microseconds(logits, seeds, settings):
        probe = Probe(sample_feeds(logits, seeds, **settings), False, ())
        return make_stopwatch(options.target, probe).seconds(model.entry("sample")) * 1e6

    print_header("Logits", "Settings", "1 row (us)", "64 rows (us)", "NumPy, 1 row (us)")
    for kind, spread in SPREADS.items():
        logits = (normal(options.vocabulary) * spread).astype(dtype)
        for name, settings in SETTINGS.items():
            one = sum(microseconds(logits, [seed], settings) for seed in range(8)) / 8
            plain = min(timeit.repeat(partial(choose, logits, Sampling(**settings)), number=2)) / 2
            times = one, microseconds(logits, range(64), settings), plain * 1e6
            print_row(kind, name, *(f"{time:.1f}" for time in times))


if __name__ == "__main__":
    main()

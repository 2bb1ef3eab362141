"""The model as it was before a run of the tuner, and where its time goes."""

from __future__ import annotations

import shutil
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

from gqa_compiler.ir.ops.operator import Operator
from gqa_compiler.ir.workloads import CallShape, MatMul
from gqa_compiler.profiling.measure import measure
from gqa_compiler.profiling.report import Timed
from gqa_compiler.profiling.shape import StepShape
from gqa_compiler.profiling.steps import context_length, make_step
from gqa_compiler.targets.registry import load
from gqa_compiler.tuning import whole_model
from gqa_compiler.tuning.measure.report import StepGain
from gqa_compiler.tuning.tuned_model import TunedModel
from gqa_compiler.tuning.usage import Demand, Usage, call_shape, roofline
from gqa_compiler.tuning_db.records import Record


class Baseline:
    def __init__(
        self,
        model: TunedModel,
        records: Sequence[Record],
        usage: Usage,
        scratch: Path,
        threads: int | None,
    ) -> None:
        self._model, self._records, self._threads = model, records, threads
        self._folder, started = Path(mkdtemp(dir=scratch)), time.monotonic()
        operators, self._knobs = model.compile(records, self._folder, threads)
        loaded = load(self._folder, threads)
        self.comparing_seconds = time.monotonic() - started  # that `compare` will take
        self.context = min(filter(None, [context_length(loaded), model.context]), default=None)
        self._steps = usage.steps(model.backend.name, self.context)
        self.demands: list[Demand] = []
        self.without_knobs = defaultdict[str, float](float)  # seconds, by the kernel's label
        for step, uses in self._steps.items():
            profile = measure(make_step(loaded, step))
            self.comparing_seconds += whole_model.duration(profile.seconds)
            for call in profile.calls:
                if (op := operators.get(call.kernel)) and op.workloads:
                    self.demands += self._demands(op, call, step, uses)
                else:
                    self.without_knobs[call.label] += uses * call.seconds

    def compare(self, records: Iterable[Record]) -> dict[StepShape, StepGain]:
        """With the model that these records give, together with the earlier ones."""
        after, steps = Path(mkdtemp(dir=self._folder.parent)), list(self._steps)
        build = self._model.compile([*self._records, *records], after, self._threads)
        gains = whole_model.compare(self._folder, after, steps, self._threads)
        shutil.rmtree(after)
        gains = [replace(gain, same_kernels=build.knobs == self._knobs) for gain in gains]
        return dict(zip(steps, gains, strict=True))

    def _demands(self, op: Operator, call: Timed, step: StepShape, uses: float) -> Iterator[Demand]:
        """The two layers of experts share their kernel's time."""
        shapes = {workload: call_shape(workload, step) for workload in op.workloads}
        if products := [workload for workload in shapes if isinstance(workload, MatMul)]:
            # The LM head has fewer rows than the step.
            each = sum(2 * x.depth * x.width * x.products * x.chosen for x in products)
            rows = max(round(call.operations / each), 1)
            shapes = dict.fromkeys(products, CallShape(rows, rows))
        pace = uses * call.seconds / sum(roofline(*pair) for pair in shapes.items())
        for workload, shape in shapes.items():
            tuned, own = self._model.backend.tuned_as(workload), shape
            if isinstance(workload, MatMul) and tuned != workload:  # one expert at a time
                rows = -(-shape.tokens * workload.chosen // workload.experts)
                own = CallShape(rows, rows)
            yield Demand(step, tuned, own, pace * roofline(workload, shape))

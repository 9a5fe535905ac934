"""MetaSchedule's evolutionary search and XGBoost model. This runs in a worker."""

from collections.abc import Sequence
from contextlib import suppress
from math import inf
from typing import Any

import numpy as np
from tvm.s_tir import meta_schedule as ms

from tvmbench.devices.device import Device
from tvmbench.kernels.generated.schedules import Trace
from tvmbench.kernels.generated.spaces import space_of, trace_of
from tvmbench.workloads import Kernel

# With TVM's population of 512, breeding a batch takes ten times as long as measuring it.
_POPULATION, _GENERATIONS = 32, 2
_WARMUP = 24  # trials before the model is believed
_UNLIMITED = 1 << 30


class Evolution:
    """One model serves all of a network's kernels."""

    def __init__(self, device: Device, batch: int) -> None:
        self._device, self._batch = device, batch
        np.random.seed(0)  # until it has warmed up, the model guesses
        self._database = ms.database.MemoryDatabase()
        self._model = ms.cost_model.XGBModel(
            num_warmup_samples=_WARMUP, early_stopping_rounds=5, num_tuning_cores=1
        )
        self._contexts: dict[Kernel, Any] = {}

    def propose(self, kernel: Kernel, news: Sequence[tuple[Trace, float]]) -> list[Trace]:
        """The next batch, given the milliseconds of what was measured since the last."""
        context = self._context(kernel)
        self._learn(kernel, news)
        return [trace_of(each.sch) for each in context.generate_measure_candidates() or ()]

    def _context(self, kernel: Kernel) -> Any:
        if kernel not in self._contexts:
            space = space_of(kernel, self._device)
            strategy = ms.search_strategy.EvolutionarySearch(
                population_size=_POPULATION,
                init_min_unmeasured=self._batch,
                genetic_num_iters=_GENERATIONS,
                max_fail_count=10,
                eps_greedy=1 / self._batch,
            )
            self._contexts[kernel] = context = space.context(strategy)
            context.pre_tuning(_UNLIMITED, self._batch, space.sketches, self._database, self._model)
        return self._contexts[kernel]

    def _learn(self, kernel: Kernel, news: Sequence[tuple[Trace, float]]) -> None:
        context, candidates, results = self._context(kernel), [], []
        workload = self._database.commit_workload(context.mod)
        for trace, milliseconds in news:
            with suppress(ValueError, RuntimeError):  # a logged one that does not replay
                schedule = space_of(kernel, self._device).replay(trace)
                seconds = [milliseconds / 1e3] if milliseconds < inf else None
                candidates.append(ms.MeasureCandidate(schedule, []))
                results.append(ms.runner.RunnerResult(seconds, None))
                if seconds:
                    record = ms.database.TuningRecord(schedule.trace, workload, seconds)
                    self._database.commit_tuning_record(record)
        self._model.update(context, candidates, results)

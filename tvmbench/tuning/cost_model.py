"""One XGBoost model for all of a network's kernels.

It predicts how far the templates' analytic estimates are off. That error has the same causes in
every kernel, so a trial of one teaches the model about the others, and with no trials at all it
falls back on the estimates. Logged trials of nearby workloads and devices teach it too.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields
from math import prod
from operator import itemgetter
from typing import Any

import numpy as np
import xgboost

from tvmbench.devices.device import Device
from tvmbench.kernels import catalog
from tvmbench.kernels.template import Cost, Template
from tvmbench.logs import transfer
from tvmbench.logs.history import History
from tvmbench.tuning.task import Task
from tvmbench.workloads import Workload

_COSTS = [part.name for part in fields(Cost)]
_PARAMETERS = {"max_depth": 5, "eta": 0.2, "min_child_weight": 1, "nthread": 1, "max_bin": 64}
_TREES = 50
_FEWEST_SAMPLES = 16
_WORST = 1.0  # in log time; how much slower than that a candidate is does not matter
_MOST_RECALLED, _MOST_RECALLED_TRIALS, _RECALLED_WEIGHT = 40, 100, 0.3

_Lesson = tuple[np.ndarray, np.ndarray, np.ndarray]  # features, errors and their weights


class CostModel:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._templates = catalog.templates(device)
        self._knobs = sorted({knob.name for each in self._templates for knob in fields(each)})
        self._booster: Any = None
        self._recalled: list[_Lesson] = []
        self._tables: dict[Task, tuple[np.ndarray, dict[object, int]]] = {}

    def recall(self, history: History, works: Sequence[Workload]) -> None:
        """Take in the logged trials nearest to these workloads, but for their own."""
        nearby = (
            each for work in works for each in transfer.neighbours(work, self._device, history)
        )
        ordered = dict.fromkeys(each[1:] for each in sorted(nearby, key=itemgetter(0)))
        others = [(w, d) for w, d in ordered if not (w in works and d.kind == self._device.kind)]
        for work, device in others[:_MOST_RECALLED]:
            by_tail: dict[object, dict[Template, float]] = defaultdict(dict)
            for record in history.trials(work, device, _MOST_RECALLED_TRIALS):
                schedule = record.schedule(device)
                is_trial = record.status == "ok" and not record.chosen
                if isinstance(schedule, self._templates) and is_trial and record.score_ms:
                    by_tail[record.tail][schedule] = record.score_ms
            for scores in by_tail.values():
                rows = self._features(work, device, list(scores))
                self._recalled.append(_lesson(rows, list(scores.values()), _RECALLED_WEIGHT))

    def train(self, tasks: Sequence[Task]) -> None:
        lessons = list(self._recalled)
        for task in tasks:
            if measured := [s for s in task.fastest() if isinstance(s, self._templates)]:
                table, row_of = self._table(task)
                rows = table[[row_of[schedule] for schedule in measured]]
                lessons.append(_lesson(rows, [task.scores[schedule] for schedule in measured]))
        features, errors, weights = zip(*lessons, strict=True) if lessons else ((), (), ())
        if sum(map(len, errors)) >= _FEWEST_SAMPLES:
            data = xgboost.DMatrix(
                np.vstack(features),
                np.concatenate(errors),
                weight=np.concatenate(weights),
                nthread=1,
            )
            self._booster = xgboost.train(_PARAMETERS, data, _TREES)

    def predict(self, task: Task) -> np.ndarray:
        """The log time of each schedule in the task's space, up to a constant."""
        table, _ = self._table(task)
        return np.asarray(
            table[:, 0] + (self._booster.inplace_predict(table) if self._booster else 0)
        )

    def _table(self, task: Task) -> tuple[np.ndarray, dict[object, int]]:
        if task not in self._tables:
            table = self._features(task.kernel.work, self._device, task.space)
            self._tables[task] = table, {schedule: i for i, schedule in enumerate(task.space)}
        return self._tables[task]

    def _features(
        self, work: Workload, device: Device, schedules: Sequence[Template]
    ) -> np.ndarray:
        """A row for each schedule. The first column is the estimate's logarithm."""
        sizes = [prod(work.input_shapes[0]), prod(work.output_shape), work.output_shape[-1]]
        sizes += [work.input_shapes[0][-1], sum(map(prod, work.constant_shapes)), device.threads]
        rows = []
        for schedule in schedules:
            cost = schedule.cost(work, device)
            cycles = cost.cycles
            shares = [getattr(cost, part) / cycles for part in _COSTS]
            knobs = [getattr(schedule, knob, np.nan) for knob in self._knobs]
            template = self._templates.index(type(schedule))
            rows.append([cycles, *shares, template, *knobs, *sizes])
        table = np.array(rows, np.float32)
        table[:, 0] = np.log(table[:, 0])
        return np.column_stack([table, table[:, 0] - table[:, 0].min()])


def _lesson(rows: np.ndarray, scores: Sequence[float], weight: float = 1.0) -> _Lesson:
    times = np.log(scores)
    behind = np.minimum(times - times.min(), _WORST)
    error = behind - rows[:, 0]
    # Only the order within a workload matters, and most of all near the top.
    return rows, error - np.median(error), weight * np.exp(-2 * behind)

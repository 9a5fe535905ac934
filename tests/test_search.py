"""The tuner's decisions, with a fake clock and made-up times."""

from collections import Counter

import numpy as np
import pytest

from tvmbench.devices.cpu import Cpu
from tvmbench.kernels import catalog
from tvmbench.logs.history import History
from tvmbench.logs.record import describe, timed
from tvmbench.tuning.budget import DEFAULT_SECONDS, Budget, most_promising
from tvmbench.tuning.cost_model import CostModel
from tvmbench.tuning.task import make_tasks
from tvmbench.workloads import Activation, Conv, Kernel, Scale, Tail

CPU = Cpu(name="Test CPU", isa="avx2", threads=2)


def conv(size, channels):
    return Kernel(Conv(batch=1, height=size, width=size, channels=channels, filters=channels))


def tasks_for(kernels, records=()):
    (history := History()).add(records)
    starts = {kernel.work: catalog.ranked(kernel.work, CPU)[0] for kernel in kernels}
    return make_tasks(Counter(kernels), starts, CPU, history)


def measure(task, schedule, ms):
    record = timed(describe(task.kernel, schedule, CPU), [ms], ms, checked=True)
    task.trials += 1
    task.stale += 1
    task.note(schedule, record)
    return record


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def test_twins_are_one_task_and_untunable_kernels_none():
    twin = Kernel(conv(14, 64).work, Tail(activation=Activation("relu")))
    (task,) = tasks_for([conv(14, 64), twin, twin, Kernel(Scale(rows=4, channels=4))])
    assert (task.kernel, task.uses) == (twin, 3)


def test_trials_go_where_the_time_is():
    heavy, light = tasks = tasks_for([conv(28, 128)] * 4 + [conv(14, 128)])
    rng = np.random.default_rng(0)
    for _ in range(200):
        (task,) = most_promising(tasks, 1)
        (schedule,) = task.propose(np.zeros(len(task.space)), 1, rng)
        measure(task, schedule, task.estimate_ms)
    assert heavy.trials > 5 * light.trials > 0


def test_a_resumed_task_repeats_no_trial():
    (first,) = tasks_for([conv(14, 64)])
    records = [measure(first, s, 2.0 - i / 10) for i, s in enumerate(first.space[:6])]
    (resumed,) = tasks_for([conv(14, 64)], records)
    assert (resumed.best, resumed.trials) == (first.space[5], 0)
    ranks = np.arange(len(first.space), dtype=float)
    proposed = resumed.propose(ranks, len(first.space), np.random.default_rng(0))
    assert sorted(map(first.space.index, proposed)) == list(range(6, len(first.space)))


def test_what_one_kernel_teaches_the_model_applies_to_another():
    taught, untouched = tasks = tasks_for([conv(28, 128), conv(14, 256)])
    model, rng = CostModel(CPU), np.random.default_rng(0)
    penalised = untouched.space[0].prefetch
    assert model.predict(untouched).argmin() == 0
    for index in rng.choice(len(taught.space), 80, replace=False):
        schedule = taught.space[index]
        cycles = schedule.cost(taught.kernel.work, CPU).cycles
        measure(taught, schedule, cycles / 1e6 * (1.5 if schedule.prefetch == penalised else 1))
    model.train(tasks)
    best = np.argsort(model.predict(untouched))[:10]
    assert all(untouched.space[index].prefetch != penalised for index in best)


@pytest.mark.pitfall("Tuning took 17 hours for 14 tasks")
def test_the_search_leaves_time_for_the_race():
    clock, tasks = Clock(), tasks_for([conv(14, 64)])
    budget = Budget(seconds=60, clock=clock, reserve=10)
    clock.now = 49
    assert budget.allows_more(tasks)
    clock.now = 50
    assert not budget.allows_more(tasks)
    assert budget.seconds_left == 10


@pytest.mark.parametrize(("limits", "stops"), [({}, True), ({"seconds": 120}, False)])
def test_only_the_default_budget_ends_early(limits, stops):
    clock, (task, tiny) = Clock(), tasks_for([conv(56, 256), conv(7, 32)])
    budget = Budget(clock=clock, **limits)
    measure(task, task.start, 1.0)
    clock.now = 20
    budget.report(0.9)
    clock.now = 40
    budget.report(0.899)
    assert budget.allows_more([task])
    clock.now = 60
    assert budget.allows_more([task, tiny]) != stops
    assert budget.seconds_left == DEFAULT_SECONDS - 60


def test_a_trial_limit_has_no_time_limit():
    clock, (task,) = Clock(), tasks_for([conv(14, 64)])
    budget = Budget(trials=2, clock=clock)
    clock.now = 1e6
    measure(task, task.space[0], 1.0)
    assert budget.allows_more([task])
    measure(task, task.space[1], 1.0)
    assert not budget.allows_more([task])

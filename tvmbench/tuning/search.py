"""The search's rounds: propose candidates, build them, measure them."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from tvmbench.compiler.compiler import Compiler
from tvmbench.devices.device import Device
from tvmbench.kernels.template import Schedule
from tvmbench.logs.history import History
from tvmbench.tuning.ansor import Ansor
from tvmbench.tuning.budget import Budget, most_promising
from tvmbench.tuning.labs import Labs
from tvmbench.tuning.task import BATCH, Task, Tuner
from tvmbench.tuning.trials import Built

_BUILDS_EACH = 16  # of one worker in a round; the model learns only between rounds
_LARGEST_ROUND = 96
_ANSOR_SECONDS = 6.0  # about what its start and one batch take

_Round = tuple[list[Task], Future[list[Built]]]


class Proposer:
    """Picks the candidates of each task, in the way that the tuner's name stands for."""

    def __init__(
        self, tuner: Tuner, tasks: Sequence[Task], ansor: Ansor, device: Device, history: History
    ) -> None:
        from tvmbench.tuning.cost_model import CostModel  # XGBoost takes a second to import

        self._ansor, self._rng = ansor, np.random.default_rng(0)
        self._listed = [task for task in tasks if task.space]
        self._model = None if tuner == "random" else CostModel(device)
        if self._model:
            self._model.recall(history, [task.kernel.work for task in self._listed])

    def learn(self) -> None:
        if self._model:
            self._model.train(self._listed)

    def propose(self, task: Task, count: int) -> list[Schedule]:
        if not task.space:
            return self._ansor.propose(task, count)
        predicted = self._model.predict(task) if self._model else np.zeros(len(task.space))
        return task.propose(predicted, count, self._rng)


def search(
    tasks: Sequence[Task], proposer: Proposer, labs: Labs, compiler: Compiler, budget: Budget
) -> Iterator[None]:
    """Yield after each batch of trials.

    While a GPU or a server measures one round, the next one builds. This CPU never does both.
    """
    began, first_guess = budget.clock(), 1.25 * compiler.device.build_seconds / compiler.workers

    def affordable() -> float:
        """In trials of templates."""
        spent = sum(task.trials * task.price for task in tasks)
        pace = (budget.clock() - began) / spent if spent else first_guess
        return budget.search_seconds_left / pace - sum(len(t.pending) * t.price for t in tasks)

    def has_time() -> bool:
        """The first batch runs in any case."""
        return budget.search_seconds_left > 0 or not any(task.trials for task in tasks)

    def start() -> _Round | None:
        has_listed = any(task.space and not task.exhausted for task in tasks)
        is_short = budget.search_seconds_left < _ANSOR_SECONDS and has_listed
        open_tasks = [task for task in tasks if task.space or not is_short]
        if not budget.allows_more(tasks) or affordable() <= 0:
            return None
        proposer.learn()
        usual = max(min(compiler.workers * _BUILDS_EACH, _LARGEST_ROUND), BATCH * len(labs))
        room = min(usual, max(affordable(), 1))
        plan: list[tuple[Task, list[Schedule]]] = []
        for task in most_promising(open_tasks, len(tasks)):
            most = min(BATCH, budget.trials_left(tasks), max(affordable() / task.price, not plan))
            if (room <= 0 and len(plan) >= len(labs)) or most < 1:
                break
            if schedules := proposer.propose(task, int(most)):
                task.pending.update(schedules)
                plan.append((task, schedules))
                room -= BATCH * task.price
        return ([task for task, _ in plan], background.submit(labs.build, plan)) if plan else None

    background = ThreadPoolExecutor(1)
    try:
        current = start()
        while current:
            batches = zip(current[0], current[1].result(), strict=True)
            following = None if compiler.shares_cores else start()
            yield from labs.run(batches, has_time)
            if not has_time():
                return
            current = following or start()
    finally:
        background.shutdown(wait=False)  # an interruption must not wait for builds

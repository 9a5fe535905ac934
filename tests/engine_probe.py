"""Puts one engine through its paces. This runs in a worker, as engines do."""

import os
import threading

import psutil

from tvmbench.accuracy import relative_error
from tvmbench.bench.timer import Timer


def examine(module, job):
    """As the last of the job's streams."""
    older = {thread.native_id for thread in threading.enumerate()} - {threading.get_native_id()}
    timer = Timer(module, job, [job.streams - 1])
    (loaded,) = timer.load()
    engine = timer._streams[0].engine
    sample, first = engine.sample(job.network), engine.outputs()

    def change_on(arrays):
        engine.set_inputs(arrays)
        engine.run()
        return relative_error(engine.outputs(), first)

    changes = change_on([-array for array in sample]), change_on(sample)
    threads = {thread.id for thread in psutil.Process().threads()} - older
    return loaded, changes, set().union(*map(os.sched_getaffinity, threads))

"""Our compiled network, on TVM's virtual machine."""

import tvm

from tvmbench.engines.engine import Job
from tvmbench.runtime.executor import Executor


class Tvm(Executor):
    description = tvm.__version__


def load(job: Job) -> Tvm:
    assert job.build is not None
    engine = Tvm(job.build)
    engine.set_inputs(job.network.sample_inputs())
    return engine

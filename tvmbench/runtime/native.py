"""Loading object code, and the thread pool that runs it."""

import os
import threading
from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np
import tvm
import tvm_ffi
import tvm_ffi_orcjit

_SHARE_ALL_CORES = -3
_pool = threading.local()


@cache
def _session() -> Any:
    # Kernels are plain C functions, so they need no C++ runtime.
    return tvm_ffi_orcjit.ExecutionSession(orc_rt=None)


def link(objects: Iterable[bytes]) -> Any:
    """A module with the functions of these object files."""
    return _session().load_module(list(objects))


def tensor(array: np.ndarray) -> Any:
    """A TVM tensor over the same memory."""
    return tvm_ffi.from_dlpack(array)


def use_threads(threads: int) -> None:
    """Give the calling thread's kernels `threads` threads, on the cores that it may use.

    TVM keeps one pool per calling thread. Left alone, it takes half of the machine's CPUs and pins
    itself to the first ones, whatever the affinity. A pool can shrink and grow back, but never
    past the number of cores named in its first configuration, so we always name them all.
    """
    if getattr(_pool, "threads", None) != threads:
        cores = [str(core) for core in sorted(os.sched_getaffinity(0))]
        tvm.get_global_func("runtime.config_threadpool")(_SHARE_ALL_CORES, threads, cores)
        _pool.threads = threads

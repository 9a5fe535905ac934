"""Runs ONNX's operator cases through `tvmbench.compile` and through TVM's `from_onnx`, and counts.

Starting workers takes seconds, and there are nearly two thousand cases. So a case first runs with
`compile`'s workers replaced by plain calls, and again with real ones if that crashes.
"""

import argparse
import os
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Self
from unittest import mock

import numpy as np
import onnx
from homes import fresh_home

import tvmbench
from tvmbench.devices.allowance import usable_cpus
from tvmbench.errors import WorkerError
from tvmbench.workers.pool import Pool

_SECONDS = 120.0


@dataclass(frozen=True)
class Case:
    name: str
    model: bytes
    inputs: list[Any]
    outputs: list[Any]
    rtol: float
    atol: float

    def verdict(self, outputs: Any) -> tuple[str, str]:
        """By the suite's own tolerances, with room for a zero that rounding misses by 1e-6."""
        outputs = [outputs] if isinstance(outputs, np.ndarray) else outputs
        try:
            for ours, theirs in zip(outputs, map(np.asarray, self.outputs), strict=True):
                assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), "dtype or shape"
                pair = ours.astype(np.float64), theirs.astype(np.float64)
                np.testing.assert_allclose(*pair, self.rtol, max(self.atol, 1e-6))
        except (AssertionError, TypeError, ValueError) as error:
            return "wrong", str(error)
        return "passed", ""


class Inline:
    """A `Worker` in this process."""

    alive = True

    def __init__(self, name: str, module: str, **options: Any) -> None:
        self._owner = import_module(module)

    def call(self, target: str, *arguments: Any, **options: Any) -> Any:
        return getattr(self._owner, target)(*arguments)

    def hold(self, factory: str, *arguments: Any) -> None:
        self._owner = self.call(factory, *arguments)

    def map(self, target: str, calls: Any, timeout: float) -> list[Any]:
        return [self.call(target, *arguments) for arguments in calls]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass


def through_tvmbench(case: Case, inline: bool) -> tuple[str, str]:
    with fresh_home() as home, ExitStack() as patches:
        if inline:
            patches.enter_context(mock.patch("tvmbench.frontends.importer.Worker", Inline))
            pool = Inline("build", "tvmbench.compiler.jobs")
            patches.enter_context(mock.patch("tvmbench.compiler.compiler.Pool", return_value=pool))
        path, data = home / "model.onnx", home / "inputs.npz"
        path.write_bytes(case.model)
        plain = all(
            isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "fiub" for x in case.inputs
        )
        np.savez(data, *case.inputs if plain else ())
        options = {"input_data": data if plain and case.inputs else None, "no_logs": True}
        try:
            model = tvmbench.compile(path, target="cpu", threads=1, **options)
            return case.verdict(model(*case.inputs))
        except tvmbench.InputError as error:
            return "refused", str(error)
        except tvmbench.TvmbenchError as error:
            return "failed", str(error)


def through_tvm(case: Case, inline: bool) -> tuple[str, str]:
    import tvm
    from tvm.relax.frontend.onnx import from_onnx

    try:
        module = from_onnx(onnx.load_from_string(case.model))
        module = tvm.relax.transform.DecomposeOpsForInference()(module)
        machine = tvm.relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
        result = machine["main"](*(tvm.runtime.tensor(np.asarray(x)) for x in case.inputs))
        parts = [result] if hasattr(result, "numpy") or len(case.outputs) == 1 else result
        outputs = [y.numpy() if hasattr(y, "numpy") else np.array(y) for y in parts]
    except Exception as error:
        return "refused", str(error)
    return case.verdict(outputs)


def cases(pattern: str) -> list[Case]:
    from onnx.backend.test.case.node import collect_testcases

    def arrays(values: Any) -> list[Any]:
        to_array = onnx.numpy_helper.to_array
        return [to_array(v) if isinstance(v, onnx.TensorProto) else v for v in values]

    return [
        Case(c.name, c.model.SerializeToString(), *map(arrays, c.data_sets[0]), c.rtol, c.atol)
        for c in collect_testcases(None)
        if re.search(pattern, c.name)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/onnx-suite", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="of the cases' names")
    parser.add_argument("--only", choices=["tvmbench", "tvm"])
    parser.add_argument("--workers", action="store_true", help="use real workers for every case")
    arguments = parser.parse_args()
    os.environ["PYTHONPATH"] = str(Path(__file__).parent)
    chosen = cases(arguments.pattern)

    def outcome(route: str, case: Case) -> str:
        for inline in [True, False] if route == "tvmbench" and not arguments.workers else [False]:
            (result,) = pool.map(f"through_{route}", [(case, inline)], _SECONDS)
            if not isinstance(result, WorkerError):
                break
        status, reason = ("crashed", str(result)) if isinstance(result, WorkerError) else result
        print(
            f"{route} {status} {case.name} {' '.join(reason.split())[:200]}\n", end="", flush=True
        )
        return status

    with (
        Pool("case", "onnx_suite", usable_cpus()) as pool,
        ThreadPoolExecutor(pool.size) as threads,
    ):
        counts = {
            route: Counter(threads.map(outcome, [route] * len(chosen), chosen))
            for route in ([arguments.only] if arguments.only else ["tvmbench", "tvm"])
        }
    print(f"Of {len(chosen)} cases in onnx {onnx.__version__}:")
    for route, count in counts.items():
        print(f"{route}:", ", ".join(f"{n} {status}" for status, n in count.most_common()))


if __name__ == "__main__":
    import_module("onnx_suite").main()  # by the name that the workers know `Case` under

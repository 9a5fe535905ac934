"""Runs the device contract on this machine's GPUs, then tunes and compares a network.

It needs no network access, and no step takes ten minutes. Steps share what is under --out, so they
can be run one call at a time.
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).parent.parent
STEP_SECONDS = 570
DTYPES = ("float32", "float16")
GOALS = {None: 2.0, "CUDA graphs": 1.0}  # TVM's speed-up over each variant of PyTorch

_MODULES = """
    hypothesis msgspec numpy onnx onnx_ir onnxruntime onnxscript platformdirs psutil
    pydantic pytest rich scipy torch torchvision tvm tvm_ffi tvm_ffi_orcjit typer xgboost
"""

Step = Callable[[argparse.Namespace], bool]


def doctor(options: argparse.Namespace) -> bool:
    return _tvmbench("doctor") and _has_gpu(options.target)


def contract(target: str, options: argparse.Namespace) -> bool:
    if not _has_gpu(target):
        return target != options.target
    suite = ROOT / "tests/test_device_contract.py"
    return _python("-m", "pytest", "-q", "-p", "no:cacheprovider", suite, "--targets", target)


def tune(dtype: str, options: argparse.Namespace) -> bool:
    """From nothing. The winners of all the tuning under --out replace the device's shipped log."""
    import ship

    if not _tvmbench("tune", *_setting(dtype, options), "--no-logs", "--time", options.time):
        return False
    logs = sorted((options.out / "home/logs").glob("*.jsonl"))
    for folder in (options.out, ship.FOLDER):
        print(f"Wrote {ship.winners(logs, folder)}")
    return True


def compare(dtype: str, options: argparse.Namespace) -> bool:
    from tvmbench.bench.result import Result

    if not _tvmbench("compare", *_setting(dtype, options)):
        return False
    newest = max((options.out / "home/results").glob("*.json"))
    (options.out / f"{dtype}.json").write_bytes(text := newest.read_bytes())
    rows = Result.model_validate_json(text).results
    ratios = {row.variant: row.tvm_speedup for row in rows if row.engine == "torch"}
    met = True
    for variant, goal in GOALS.items():
        ratio = ratios.get(variant)
        reached = ratio is not None and ratio.value >= goal and not ratio.is_tie
        measured = f"{ratio.value:.2f}x" if ratio else "not measured"
        verdict = "met" if reached else "MISSED"
        print(
            f"Over PyTorch, {variant or 'eager'}: {measured}; the goal of {goal:g}x is {verdict}."
        )
        met &= reached
    return met


def _steps() -> dict[str, Step]:
    from tvmbench.devices.targets import TARGETS

    return {
        "doctor": doctor,
        **{f"contract-{target}": partial(contract, target) for target in TARGETS},
        **{
            f"{step.__name__}-{dtype}": partial(step, dtype)
            for dtype in DTYPES
            for step in (tune, compare)
        },
    }


def _setting(dtype: str, options: argparse.Namespace) -> list[str]:
    return [options.network, "--target", options.target, "--dtype", dtype]


@cache
def _has_gpu(target: str) -> bool:
    from tvmbench.devices import discovery

    (found,) = discovery.survey([target])
    reason = found.missing or (
        "Its only device is software." if found.devices[0].software else None
    )
    if reason:
        print(f"No {target} GPU. {reason}")
    return not reason


def _tvmbench(*arguments: object) -> bool:
    return _python("-m", "tvmbench", *arguments)


def _python(*arguments: object) -> bool:
    try:
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(command, timeout=STEP_SECONDS, check=False).returncode == 0
    except subprocess.TimeoutExpired:
        print(f"Stopped after {STEP_SECONDS} s.")
        return False


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/gpu-check", description=__doc__)
    if missing := [name for name in _MODULES.split() if find_spec(name) is None]:
        parser.error(f"{sys.executable} lacks {', '.join(missing)}")
    steps = _steps()
    parser.add_argument("steps", nargs="*", metavar="STEP", help=f"default: {' '.join(steps)}")
    parser.add_argument("--out", type=Path, default=ROOT / "build/gpu-check", help="%(default)s")
    parser.add_argument("--target", default="cuda", help="to tune and compare on: %(default)s")
    parser.add_argument("--network", default="resnet-50", help="%(default)s")
    parser.add_argument("--time", default="5m", help="of each tuning: %(default)s")
    options = parser.parse_args()
    if unknown := [step for step in options.steps if step not in steps]:
        parser.error(f"there is no step {unknown[0]}")

    options.out = options.out.absolute()
    options.out.mkdir(parents=True, exist_ok=True)
    os.environ |= {"TVMBENCH_HOME": str(options.out / "home"), "HF_HUB_OFFLINE": "1"}
    failed = []
    for name in options.steps or steps:
        print(f"\n== {name}")
        if not steps[name](options):
            failed.append(name)
            if name == "doctor" and not _has_gpu(options.target):
                break
    sys.exit(f"\nFailed: {' '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()

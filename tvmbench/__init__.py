"""Tune neural networks with TVM, and time them beside other engines."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tvmbench.errors import InputError, TvmbenchError, WrongOutputError

if TYPE_CHECKING:
    from tvmbench.api import compile, doctor, export, load, profile, tune
    from tvmbench.bench_api import compare, run
    from tvmbench.log_api import export_logs, import_logs, list_logs, prune_logs
    from tvmbench.report_api import make_report
    from tvmbench.suite_api import run_suite

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "TvmbenchError",
    "WrongOutputError",
    "compare",
    "compile",
    "doctor",
    "export",
    "export_logs",
    "import_logs",
    "list_logs",
    "load",
    "make_report",
    "profile",
    "prune_logs",
    "run",
    "run_suite",
    "tune",
]


_HOMES = {
    "api": ("compile", "doctor", "export", "load", "profile", "tune"),
    "bench_api": ("compare", "run"),
    "log_api": ("export_logs", "import_logs", "list_logs", "prune_logs"),
    "report_api": ("make_report",),
    "suite_api": ("run_suite",),
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `tvmbench --help` and the workers start quickly.
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"tvmbench.{module}"), name)
    raise AttributeError(f"module 'tvmbench' has no attribute {name!r}")

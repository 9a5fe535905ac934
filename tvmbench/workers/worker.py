"""Long-lived processes for whatever can crash or hang. Every call has a deadline."""

import os
import signal
import site
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing import Pipe
from typing import Any, Self

from tvmbench.cache import PACKAGE
from tvmbench.errors import WorkerError
from tvmbench.workers.keeper import SIGNALLED

# Only workers import these libraries, and each reads its switch as it is imported.
ENVIRONMENT = {
    "ORT_DISABLE_TELEMETRY": "1",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "KERAS_BACKEND": "tensorflow",
    "OPENBLAS_NUM_THREADS": "1",  # NumPy's idle threads would spin into a measurement
}
LONG = 3600.0  # seconds; for work that grows with the model and is only guarded against hanging


class Worker:
    """Calls the functions of one module, or the methods of an object that it holds.

    It starts to import the module at once, so make it a while before it is needed.
    """

    def __init__(
        self,
        name: str,
        module: str,
        *,
        needs_torch: bool = False,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self.name = name
        self._channel, theirs = Pipe()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 (closed in `close`)
        # TVM imports torch if it can, which takes seconds and half a gigabyte.
        blocked = [] if needs_torch else ["torch"]
        self._process = subprocess.Popen(
            [
                sys.executable,
                "-P",
                "-m",
                "tvmbench.workers.main",
                str(theirs.fileno()),
                module,
                *blocked,
            ],
            bufsize=0,
            stdin=subprocess.PIPE,  # the `keeper` watches it
            stdout=self._output,
            stderr=subprocess.STDOUT,
            pass_fds=[theirs.fileno()],
            env={**os.environ, **ENVIRONMENT, **(environment or {}), "PYTHONPATH": _python_path()},
            start_new_session=True,  # Ctrl-C is for the parent to handle
        )
        theirs.close()

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def call(self, target: str, *arguments: Any, timeout: float | None = LONG) -> Any:
        return self._request((target, arguments, False), timeout)

    def hold(self, factory: str, *arguments: Any, timeout: float = LONG) -> None:
        """Make an object in the worker, whose methods `call` then reaches by name."""
        self._request((factory, arguments, True), timeout)

    def kill(self) -> None:
        """With any compiler or converter that it has started, and its temporary files."""
        assert self._process.stdin is not None
        with suppress(BrokenPipeError, ValueError):  # it has ended, or is closed
            self._process.stdin.write(b".")  # closing would not do if this process has forked
        self._process.wait()

    def close(self) -> None:
        self.kill()
        for resource in (self._channel, self._output, self._process.stdin):
            if resource is not None:
                resource.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _request(self, request: tuple[str, tuple[Any, ...], bool], timeout: float | None) -> Any:
        try:
            self._channel.send(request)
            if not self._channel.poll(timeout):
                self.kill()
                raise WorkerError(f"The {self.name} worker gave no answer in {timeout:.0f} s.")
            result, error = self._channel.recv()
        except (EOFError, ConnectionError):
            raise WorkerError(self._obituary()) from None
        if error is not None:
            raise error
        return result

    def _obituary(self) -> str:
        code = self._process.wait()
        number = code - SIGNALLED if code >= 0 else -code
        cause = signal.strsignal(number) if 0 < number < signal.NSIG else f"exit code {code}"
        if number == signal.SIGKILL:
            cause = "killed, perhaps for want of memory"
        self._output.seek(0)
        last_words = self._output.read().decode(errors="replace").strip().splitlines()[-2:]
        return "\n".join([f"The {self.name} worker died ({cause}).", *last_words])


def _python_path() -> str:
    """Workers must find this copy of tvmbench, but `site-packages` may not hide Python's own."""
    usual = [*site.getsitepackages(), site.getusersitepackages()]
    ours = None if str(PACKAGE.parent) in usual else str(PACKAGE.parent)
    return os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), ours]))

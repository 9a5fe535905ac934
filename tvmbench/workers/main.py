"""A worker process: `python -m tvmbench.workers.main CHANNEL_FD MODULE [BLOCKED_MODULE...]`."""

import os
import signal
import sys
import threading
import traceback
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection

from tvmbench.errors import TvmbenchError, WorkerError


def serve(channel: Connection, module_name: str) -> None:
    with suppress(Exception):  # the first call imports it again, and reports the failure
        import_module(module_name)
    held = None
    while True:
        try:
            target, arguments, hold = channel.recv()
        except EOFError:
            return
        try:
            owner = import_module(module_name) if held is None else held
            result = getattr(owner, target)(*arguments)
            if hold:
                held, result = result, None
            channel.send((result, None))
        except Exception as raised:
            channel.send((None, _portable(raised)))


def _portable(raised: Exception) -> TvmbenchError:
    """An error that the parent can unpickle without importing the library that raised it."""
    summary = "\n".join(f"{type(raised).__name__}: {raised}".strip().splitlines()[:4])
    error = raised if isinstance(raised, TvmbenchError) else WorkerError(summary[:600])
    error.add_note("".join(traceback.format_exception(raised)))
    return error


def _exit_with_parent() -> None:
    """The parent holds our stdin open and never writes, so it closes even on `kill -9`."""
    os.read(0, 1)
    os.killpg(os.getpid(), signal.SIGKILL)  # this process leads the group of all that it started


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    sys.modules.update(dict.fromkeys(sys.argv[3:]))  # type: ignore[arg-type]
    serve(Connection(int(sys.argv[1])), sys.argv[2])

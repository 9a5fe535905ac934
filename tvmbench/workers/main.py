"""A worker process: `python -m tvmbench.workers.main CHANNEL_FD MODULE [BLOCKED_MODULE...]`."""

import gc
import sys
import traceback
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection

from tvmbench.errors import TvmbenchError, WorkerError, is_full_disk
from tvmbench.workers import importing, keeper


def serve(channel: Connection, module_name: str) -> None:
    with importing.quickly(), suppress(Exception):  # the first call reports a failure
        import_module(module_name)
        gc.freeze()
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


def _portable(raised: Exception) -> Exception:
    """An error that the parent can unpickle without importing the library that raised it.

    A full disk is no `WorkerError`, since the candidate or engine at work is not to blame.
    """
    summary = "\n".join(f"{type(raised).__name__}: {raised}".strip().splitlines()[:4])
    is_plain = isinstance(raised, TvmbenchError) or is_full_disk(raised)
    error = raised if is_plain else WorkerError(summary[:600])
    error.add_note("".join(traceback.format_exception(raised)))
    return error


if __name__ == "__main__":
    channel = Connection(int(sys.argv[1]))
    sys.modules.update(dict.fromkeys(sys.argv[3:]))  # type: ignore[arg-type]
    keeper.keep(lambda: serve(channel, sys.argv[2]), channel.close)

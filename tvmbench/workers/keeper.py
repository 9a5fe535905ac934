"""A small process between a worker and its parent, which cleans up however either of them ends.

A thread of the worker's own could not: it would need Python's lock, which a hung library may hold.
"""

import os
import shutil
import signal
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from tvmbench import leftovers

SIGNALLED = 128  # plus a signal's number is the exit code, as in a shell

_SCRATCH = "tvmbench-"


def keep(work: Callable[[], None], on_fork: Callable[[], None]) -> NoReturn:
    """Run `work` in a child with its own process group and temporary folder.

    The parent ends it by writing to our stdin, which also closes on the parent's `kill -9`.
    """
    scratch = Path(tempfile.mkdtemp(prefix=leftovers.DRAFT + _SCRATCH))
    with leftovers.in_use(scratch):
        if not (child := os.fork()):
            _run(work, scratch)
        on_fork()
        with suppress(OSError):  # the child does so too, since either may come first
            os.setpgid(child, child)

        def end_group() -> None:
            with suppress(ProcessLookupError):
                os.killpg(child, signal.SIGKILL)

        def watch_parent() -> None:
            os.read(0, 1)
            end_group()

        threading.Thread(target=watch_parent, daemon=True).start()
        signal.signal(signal.SIGTERM, lambda *_: end_group())
        leftovers.remove_drafts(scratch.parent, f"{_SCRATCH}*")  # of keepers that were killed
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        end_group()  # with any compiler or converter that it had started
        shutil.rmtree(scratch, ignore_errors=True)
    os._exit(code if code >= 0 else SIGNALLED - code)


def _run(work: Callable[[], None], scratch: Path) -> NoReturn:
    try:
        os.setpgid(0, 0)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.environ["TMPDIR"] = tempfile.tempdir = str(scratch)
        work()
    except BaseException:  # such as a factory's `sys.exit`
        traceback.print_exc()
    finally:
        sys.stderr.flush()
        os._exit(1)

"""TVM's RPC tracker, or a server that starts workers for its clients. This runs in a worker."""

import json
import multiprocessing
import os
import pickle
import threading
import time
from functools import partial
from typing import Any

import tvm_ffi

from tvmbench.errors import InputError, TvmbenchError
from tvmbench.remote.address import Address
from tvmbench.workers.worker import Worker

REQUEST = "tvmbench.request"


class Tracker:
    def __init__(self, host: str, ports: range) -> None:
        from tvm.rpc.tracker import PopenTrackerServerState

        self._state = _listening(PopenTrackerServerState, host, ports)

    def port(self) -> int:
        return int(self._state.port)

    def run(self) -> None:
        self._state.thread.join()


class Server:
    def __init__(self, host: str, ports: range, tracker: Address) -> None:
        from tvm.rpc.server import PopenRPCServerState

        tvm_ffi.register_global_func(REQUEST, _Session().answer)
        multiprocessing.set_start_method("fork")  # each session inherits that function
        joining: Any = {"tracker_addr": (tracker.host, tracker.port), "key": tracker.key}
        if host not in ("0.0.0.0", "::"):  # or else the tracker hands out the address that it sees
            joining["custom_addr"] = host
        self._start = partial(_listening, PopenRPCServerState, host, **joining)
        self._state = self._start(ports=ports)

    def port(self) -> int:
        return int(self._state.port)

    def run(self) -> None:
        """TVM's loop ends when a session ends badly, or its tracker stays away."""
        while True:
            self._state.thread.join()
            os.chdir("/")  # that session left this process in its folder, which is then deleted
            self._state.sock.close()
            time.sleep(1)
            self._state = self._start(ports=range(self.port(), self.port() + 1))


def _listening(kind: Any, host: str, ports: range, **options: object) -> Any:
    try:
        return kind(host, ports.start, ports.stop, silent=True, **options)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or "the port is in use"
        raise InputError(f"Cannot listen on {host}:{ports.start}: {reason}.") from None


class _Session:
    """One client's workers. A request is a pickle, since a client may run anything here anyway.

    An answer is JSON, so a server can run nothing on its client.
    """

    def __init__(self) -> None:
        self._workers: dict[int, Worker] = {}
        self._is_watched = False

    def answer(self, request: bytes) -> str:
        if not self._is_watched:
            self._is_watched = True
            threading.Thread(target=_exit_with_server, daemon=True).start()
        try:
            number, module, method, arguments, timeout = pickle.loads(request)
            if number not in self._workers:
                self._workers[number] = Worker("remote", module)
            worker = self._workers[number]
            if method == "close":
                result = self._workers.pop(number).close()  # type: ignore[func-returns-value]
            else:
                result = getattr(worker, method)(*arguments, timeout=timeout)
        except TvmbenchError as error:
            return json.dumps({"error": str(error), "kind": type(error).__name__})
        return json.dumps({"result": result})


def _exit_with_server() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)

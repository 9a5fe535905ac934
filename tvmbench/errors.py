"""The errors that tvmbench raises on purpose. Each message names the cause and the remedy."""

import errno


class TvmbenchError(Exception):
    """Work that was asked for properly, and failed."""

    exit_code = 1


class InputError(TvmbenchError, ValueError):
    """An option, a name or a file that cannot be used."""

    exit_code = 2


class WrongOutputError(TvmbenchError):
    """A compiled network whose outputs differ from its source's."""


class WorkerError(TvmbenchError):
    """A worker process that raised, crashed or missed its deadline."""


class ServerLostError(TvmbenchError):
    """An RPC server that went away. Whatever it was running is not to blame."""


def gist(error: BaseException) -> str:
    """The first line of a library's message."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def is_full_disk(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def install_extra(extra: str) -> str:
    return f"pip install '.[{extra}]' in a tvmbench checkout"

"""Imports a worker's libraries."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def quickly() -> Iterator[None]:
    """Collecting garbage would take a third of a framework's import, and find next to none."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()

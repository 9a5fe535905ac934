"""A benchmark's own folder for logs, results and the cache."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock


@contextmanager
def fresh_home() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as home, mock.patch.dict(os.environ, TVMBENCH_HOME=home):
        yield Path(home)

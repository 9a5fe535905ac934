"""Tunes the built-in networks, and replaces this device's file in tuning_logs/."""

import argparse
import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

import tvmbench
from tvmbench.cli.options import duration
from tvmbench.frontends import builtin
from tvmbench.logs import store
from tvmbench.logs.history import History

FOLDER = Path(__file__).parent.parent / "tuning_logs"


def winners(logs: Sequence[Path], folder: Path = FOLDER) -> Path:
    """Replace the file with the races' winners in these logs, which are all of one device."""
    history = History(store.Sources(tuple(logs), usual=False))
    records = [record for place in history for record in history.best(*place) if record.chosen]
    (device,) = {str(record.device) for record in records}
    path = folder / f"{re.sub(r'[^a-z0-9]+', '-', device.lower()).strip('-')}.jsonl"
    path.write_bytes(store.serialise(records))
    return path


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/ship", description=__doc__)
    parser.add_argument("--target")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--time", type=duration, help="for each network; default: as `tune`")
    parser.add_argument("networks", nargs="*", help="default: all")
    options, logs = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as home:
        os.environ.setdefault("TVMBENCH_HOME", home)
        for name in options.networks or [manifest.name for manifest in builtin.manifests()]:
            where = {"target": options.target, "threads": options.threads}
            (tuned,) = tvmbench.tune(name, seconds=options.time, no_logs=True, logs=logs, **where)
            logs.append(tuned.log)
            print(f"{name}: {tuned.before_ms:.2f} to {tuned.after_ms:.2f} ms", flush=True)
        print(f"Wrote {winners(logs)}")


if __name__ == "__main__":
    main()

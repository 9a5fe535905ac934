"""Times the whole `report` command on 10,000 made-up results, in every format."""

import argparse
import itertools
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tvmbench.bench.result import Machine, Result, Row
from tvmbench.frontends.builtin import manifests

ENGINES = ("tvm", "torch", "onnxruntime", "openvino", "mnn")
MACHINE = Machine(
    cpu="A CPU", isa="avx2", cpus=8, memory_gb=32, system="Linux", python="3.11", tvmbench="0"
)


def rows() -> Iterator[Row]:
    """As many samples as a measurement takes: 1.5 s of them, from 10 to 1,000."""
    random = np.random.default_rng(0)
    networks = [manifest.name for manifest in manifests()][:20]
    costs = dict(zip(networks, np.geomspace(1, 100, len(networks)), strict=True))
    for machine in itertools.count():
        for network, batch, threads, engine in itertools.product(networks, (1, 8), (1, 2), ENGINES):
            ms = costs[network] * batch / threads * random.uniform(0.8, 2)
            samples = (ms * random.lognormal(0, 0.03, min(max(int(1500 / ms), 10), 1000))).tolist()
            yield Row(
                network=network,
                engine=engine,
                version="1.0",
                device=f"CPU {machine}",
                batch=batch,
                threads=threads,
                input_shapes={"data": (batch, 3, 224, 224)},
                median_ms=float(np.median(samples)),
                samples_ms=samples,
                evaluator_samples_ms=samples if engine == "tvm" else None,
            )


def seconds(*arguments: object) -> float:
    start = time.perf_counter()
    command = [sys.executable, "-m", "tvmbench", "report", *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeat", type=int, default=3, help="The median of so many is shown.")
    repeat = parser.parse_args().repeat
    made = list(itertools.islice(rows(), 10_000))
    for each in (1, 100):
        with tempfile.TemporaryDirectory() as folder:
            for start in range(0, len(made), each):
                path = Path(folder, f"{start}.json")
                Result(machine=MACHINE, results=made[start : start + each], path=path).save()
            megabytes = sum(path.stat().st_size for path in Path(folder).iterdir()) / 1e6
            print(f"{len(made) // each:,} files, {megabytes:.0f} MB")
            formats = [f"--format={name}" for name in ("table", "markdown", "csv", "html")]
            for option in (*formats, "--json"):
                median = np.median([seconds(folder, option) for _ in range(repeat)])
                print(f"  {option:<20}{median:.2f} s", flush=True)


if __name__ == "__main__":
    main()

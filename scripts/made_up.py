"""Large logs and folders of results, for timing the commands that read them."""

import itertools
import random
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tvmbench import cache
from tvmbench.bench.result import Machine, Result, Row
from tvmbench.frontends.builtin import manifests

_DEVICES, _TRIALS = 50, 250
ENGINES = ("tvm", "torch", "onnxruntime", "openvino", "mnn")
MACHINE = Machine(
    cpu="A CPU", isa="avx2", cpus=8, memory_gb=32, system="Linux", python="3.11", tvmbench="0"
)


def _rows() -> Iterator[Row]:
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


def write_results(folder: Path, count: int) -> None:
    """One network's to a file, as `compare` saves them."""
    rows = _rows()
    for start in range(0, count, len(ENGINES)):
        own = list(itertools.islice(rows, len(ENGINES)))
        Result(machine=MACHINE, results=own, path=folder / f"{start}.json").save()


def write_log(path: Path, records: int) -> None:
    """As `tune` leaves them: many trials of each kernel, of which a few were checked."""
    lot, shipped = random.Random(0), min((cache.SHIPPED / "tuning_logs").glob("*.jsonl"))
    lines = shipped.read_text().replace('"chosen":true', '"chosen":false').splitlines()
    with path.open("w") as file:
        for number in range(records):
            if number % _TRIALS == 0:
                kernel = lot.choice(lines).replace(
                    '"name":"', f'"name":"{lot.randrange(_DEVICES)} '
                )
            line = kernel.replace('"times_ms":[', f'"times_ms":[{number + 1},')  # no two are equal
            print(line.replace('"checked":true', '"checked":false', lot.random() < 0.9), file=file)

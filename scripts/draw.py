"""Draws timm networks and image sizes by lot, tunes each, and times it beside the fast engines."""

import argparse
import os
import random
import sys
import tempfile
from collections.abc import Iterator
from itertools import islice

import comparisons
import timm
import torch

import tvmbench
from tvmbench.cli.options import duration

SIDES = range(96, 321, 32)
MOST_PARAMETERS = 30e6  # larger networks only take longer to import


def drawn(seed: int) -> Iterator[tuple[str, tuple[int, int]]]:
    """At most one network from each of timm's families, with its height and width."""
    lot = random.Random(seed)
    families = [family for family in timm.list_modules() if timm.list_models(module=family)]
    for family in lot.sample(families, len(families)):
        name = lot.choice(timm.list_models(module=family))
        with torch.device("meta"):
            model = timm.create_model(name)
        if name.startswith("test_") or sum(p.numel() for p in model.parameters()) > MOST_PARAMETERS:
            continue
        size, config = (lot.choice(SIDES), lot.choice(SIDES)), model.pretrained_cfg
        bound = config.get("fixed_input_size") or config.get("min_input_size")
        yield name, config["input_size"][1:] if bound else size


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/draw", description=__doc__)
    parser.add_argument("seed", type=int)
    parser.add_argument("--count", type=int, default=10)
    parser.add_argument("--skip", type=int, default=0, help="so many of the first")
    parser.add_argument("--time", type=duration, default=60, help="of tuning, for each network")
    parser.add_argument("--list", action="store_true", help="only name the networks")
    options, compared = parser.parse_args(), {}
    lots = islice(drawn(options.seed), options.skip, None)
    with tempfile.TemporaryDirectory() as home:
        os.environ.setdefault("TVMBENCH_HOME", home)
        for name, (height, width) in islice(lots, options.count):
            title = f"{name}, {height}x{width}"
            print(title, file=sys.stderr)
            if options.list:
                continue
            try:
                compared[title] = tvmbench.compare(
                    f"timm:{name}",
                    target="cpu",
                    inputs=[f"input:1x3x{height}x{width}"],
                    engines=comparisons.FAST,
                    tune_seconds=options.time,
                    repeat=30,
                ).results
                print(*(f"{r.engine} {r.median_ms}" for r in compared[title]), file=sys.stderr)
            except tvmbench.TvmbenchError as error:
                print(f"{title} was refused: {error}", flush=True)
    if compared:
        comparisons.show(compared)


if __name__ == "__main__":
    main()

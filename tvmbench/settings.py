"""The options that all commands share, and the memory of the last `tune`."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self, TypedDict

from pydantic import BaseModel, ValidationError

from tvmbench import cache, leftovers
from tvmbench.devices import discovery, matching, presets
from tvmbench.devices.device import Device
from tvmbench.devices.gpu import Gpu
from tvmbench.devices.presets import Preset
from tvmbench.errors import InputError
from tvmbench.frontends import importer, live, origin
from tvmbench.frontends.network import Network, Shapes, TensorSpec
from tvmbench.frontends.origin import Origin
from tvmbench.logs import store
from tvmbench.logs.history import History
from tvmbench.progress import Note, Progress
from tvmbench.remote import farm
from tvmbench.remote.address import Address
from tvmbench.runtime import saved
from tvmbench.runtime.saved import Saved
from tvmbench.workers.site import HERE, Site

PathLike = str | os.PathLike[str]
Source = Any  # a name or a path; or a live nn.Module, Keras model or tf.function

FIRST_NETWORKS = ("resnet-50", "mobilenet", "vgg-19", "inception_v3")

MODES = {"infer": "infer", "inference": "infer", "train": "train", "training": "train"}
DTYPES = {"float32": "float32", "fp32": "float32", "float16": "float16", "fp16": "float16"}


class SingleOptions(TypedDict, total=False):
    """Those that never take a list. None means the same as leaving one out."""

    target: str | None
    device: int | None  # among the target's, as `doctor` numbers them
    model: str | None  # a GPU to compile for without having it, or to borrow logs from
    mode: str | None  # infer or train
    inputs: Sequence[str] | None  # like "data:1x3x224x224"
    input_data: PathLike | None  # an .npz file of real inputs
    example_inputs: Any  # the same in memory: a tensor or array, a sequence, or a mapping
    outputs: Sequence[str] | None  # the names of those to keep
    frontend: str | None  # picks among a built-in network's sources
    pretrained: bool | None
    signature: str | None  # of a SavedModel
    logs: PathLike | Sequence[PathLike] | None  # more logs to read: files or folders
    no_logs: bool | None  # ignore the shipped logs and the user's own
    rpc: str | None  # like "127.0.0.1:9190/board": a tracker, and the key of the devices to use


class Options(SingleOptions, total=False):
    """Keyword arguments of every API function."""

    dtype: str | None
    threads: int | None
    batch: int | None


@dataclass(frozen=True)
class Settings:
    sources: tuple[Origin, ...]
    shapes: Shapes
    dtype: str
    logs: store.Sources
    device: Device
    present: bool  # or else the preset stands in for it
    preset: Preset | None
    sites: Sequence[Site] = HERE  # that have the device; leaving the `with` gives them back
    mode: str = "infer"

    @classmethod
    def resolve(
        cls,
        sources: Sequence[Source],
        options: Options,
        progress: Progress,
        *,
        may_be_absent: bool = False,
        most_servers: int | None = 1,
    ) -> Self:
        """Check everything that can be checked before any work starts."""
        _refuse_unknown(options)
        if not sources:
            raise InputError("Name at least one network.")
        if compiled := next(filter(saved.is_saved, sources), None):
            raise InputError(f"{compiled} is a compiled file. Pass its source model, or `run` it.")
        choices = options.get("frontend"), bool(options.get("pretrained")), options.get("signature")
        named = [origin.resolve(s, *choices) if _is_name(s) else None for s in sources]
        for known in filter(None, named):
            if known.text.encode(errors="replace").decode() != known.text:
                raise InputError(f"The path {known.text!r} is not UTF-8. Rename it.")
        shapes = _shapes(options)
        logs, dtype, mode = log_sources(options), _dtype(options), mode_of(options)
        if mode == "train":
            for known in filter(None, named):
                _require_trainable(known)
        with ExitStack() as undo:
            found, sites = _find(options, may_be_absent, most_servers, progress, undo)
            if dtype == "float16" and not found.device.half:
                raise InputError(
                    f"There is no float16 on {found.device}. Use float32, or another device."
                )
            examples = options.get("example_inputs")
            resolved = tuple(
                known or live.capture(source, examples, shapes, progress)
                for known, source in zip(named, sources, strict=True)
            )
            undo.pop_all()
        for captured in (source for source in resolved if source not in named):
            assert captured.path is not None
            leftovers.keep(captured.path.parent, captured)
        where = found.device, found.present, found.preset, sites
        return cls(resolved, shapes, dtype, logs, *where, mode)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for site in self.sites:
            site.close()

    def load(self, source: Origin, progress: Progress) -> Network:
        """In training mode, this is the network of one training step."""
        if self.mode == "train":
            _require_trainable(source)
        return importer.load(source, self.shapes, progress, train=self.mode == "train")

    def history(self, progress: Progress) -> History:
        return History(self.logs, progress, self.preset)


def _find(
    options: Options,
    may_be_absent: bool,
    most_servers: int | None,
    progress: Progress,
    undo: ExitStack,
) -> tuple[discovery.Found, Sequence[Site]]:
    target, index = options.get("target"), options.get("device")
    model, threads = options.get("model"), options.get("threads")
    if not (rpc := options.get("rpc")):
        return discovery.find(
            target, index, model, threads, progress, may_be_absent=may_be_absent
        ), HERE
    target, preset = (
        target and discovery.target_named(target),
        presets.find(model) if model else None,
    )
    servers = farm.connect(Address.parse(rpc), most_servers, progress)
    for server in servers:
        undo.callback(server.close)
    device = farm.describe(servers, target, index, threads)
    device = discovery.buildable(device) if isinstance(device, Gpu) else device
    return discovery.Found(device, True, preset), servers


def log_sources(options: Options, shipped: bool = True) -> store.Sources:
    _refuse_unknown(options)
    paths = tuple(Path(path).expanduser() for path in as_list(options.get("logs")))
    return store.Sources(paths, usual=not options.get("no_logs"), shipped=shipped)


def open_saved(source: Source, options: Options) -> Saved:
    """A compiled file, on the device here that it was built for. No option can change it."""
    _refuse_unknown(options)
    if options.get("rpc"):
        raise InputError(
            f"--rpc takes a source model. Copy {source} to the device, and run it there."
        )
    file = saved.read(source)
    header, name, shapes = file.header, file.network.name, _shapes(options)
    built, specs = header.device, header.signature.inputs
    target, threads = options.get("target"), options.get("threads")
    differences = {
        "--target": target and discovery.target_named(target) != built.target,
        "--dtype": options.get("dtype") and _dtype(options) != header.precision,
        "--mode": mode_of(options) != "infer",
        "--threads": threads and built.target == "cpu" and threads != built.threads,
        "--batch": shapes.batch not in (None, header.signature.batch),
        "--output": shapes.outputs
        not in ((), tuple(spec.name for spec in header.signature.outputs)),
        "--input-data": shapes.data,
        "--input": any(
            given.shape not in [spec.shape for spec in specs] for given in shapes.inputs
        ),
    }
    for option in filter(differences.get, differences):
        setting = f"{built}, {header.precision}, {', '.join(map(str, specs))}"
        raise InputError(f"{name} is compiled for {setting}, and {option} cannot change that.")
    device = matching.device_for(name, built, header.model, options.get("device"))
    return replace(file, device=device)


def _refuse_unknown(options: Options) -> None:
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")


def _is_name(source: Source) -> bool:
    return isinstance(source, str | os.PathLike)


def _shapes(options: Options) -> Shapes:
    texts, outputs = as_list(options.get("inputs")), as_list(options.get("outputs"))
    if not all(isinstance(text, str) for text in texts):
        raise InputError(
            "`inputs` are shapes, like 'x:1x3x224x224'. Pass tensors as example_inputs."
        )
    data, examples = options.get("input_data"), options.get("example_inputs")
    if examples is not None:
        data = live.store_examples(examples)
    path = Path(data).expanduser().absolute() if data else None
    shapes = Shapes(
        options.get("batch"),
        tuple(map(TensorSpec.parse, texts)),
        tuple(outputs),
        path,
        examples is not None,
    )
    if path and examples is not None:
        leftovers.keep(path.parent, shapes)
    return shapes


def _dtype(options: Options) -> str:
    name = options.get("dtype") or "float32"
    if name.strip().lower() not in DTYPES:
        raise InputError(f"There is no dtype {name!r}. Use float32 or float16.")
    return DTYPES[name.strip().lower()]


def mode_of(options: Options) -> str:
    name = options.get("mode") or "infer"
    if name.strip().lower() not in MODES:
        raise InputError(f"There is no mode {name!r}. Use infer or train.")
    return MODES[name.strip().lower()]


def _require_trainable(source: Origin) -> None:
    """The other kinds have their batch norms folded, or fixed in evaluation mode."""
    if source.frontend != "torch" or source.kind == "torchscript":
        raise InputError(
            f"--mode train cannot take {source.name}. It takes a built-in network's PyTorch "
            "source, timm:NAME, hf:REPO, module.py:factory or a .pt2 file."
        )


def as_list(given: Any) -> list[Any]:
    if given is None:
        return []
    return list(given) if isinstance(given, Sequence) and not isinstance(given, str) else [given]


class _LastTune(BaseModel):
    format: Literal[1] = 1
    networks: list[str]
    target: str
    device: int | None = None
    dtype: str = "float32"
    mode: str | None = None  # unless it is infer
    threads: int | None
    batch: int | None
    inputs: list[str]
    input_data: str | None = None
    outputs: list[str] = []
    frontend: str | None = None
    pretrained: bool | None = None
    signature: str | None = None
    rpc: str | None = None


def remember(settings: Settings, options: Options) -> None:
    device = settings.device
    last = _LastTune(
        networks=[source.text for source in settings.sources],
        target=device.target,
        device=device.index if isinstance(device, Gpu) else None,
        dtype=settings.dtype,
        mode=None if settings.mode == "infer" else settings.mode,
        threads=None if isinstance(device, Gpu) else device.threads,
        batch=settings.shapes.batch,
        inputs=list(map(str, settings.shapes.inputs)),
        input_data=str(settings.shapes.data) if settings.shapes.data else None,
        outputs=list(settings.shapes.outputs),
        frontend=options.get("frontend"),
        pretrained=options.get("pretrained"),
        signature=options.get("signature"),
        rpc=options.get("rpc"),
    )
    cache.write_atomically(_last_tune_path(), last.model_dump_json().encode())


def recall(options: Options, progress: Progress) -> tuple[list[Source], Options]:
    """The last `tune`'s networks, and its options wherever `options` has none."""
    try:
        last = _LastTune.model_validate_json(_last_tune_path().read_bytes())
    except FileNotFoundError:
        progress(Note(f"Nothing has been tuned yet, so this takes {', '.join(FIRST_NETWORKS)}."))
        return list(FIRST_NETWORKS), options
    except ValidationError:
        raise InputError(f"Cannot read {_last_tune_path()}. Name a network, or tune one.") from None
    kept = last.model_dump(exclude={"format", "networks"})
    if options.get("target") not in (None, last.target):
        del kept["device"]  # each target numbers its own
    merged: Options = kept | {k: v for k, v in options.items() if v is not None}  # type: ignore[assignment]
    shown = ", ".join(f"{k} {v}" for k, v in kept.items() if v and merged.get(k) == v)
    progress(Note(f"Repeating the last tune: {', '.join(last.networks)} ({shown})."))
    return list(last.networks), merged


def _last_tune_path() -> Path:
    return cache.data_folder() / "last-tune.json"

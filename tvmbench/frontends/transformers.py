"""Loads a model of the transformers library, and says which inputs it takes."""

from typing import Any
from unittest import mock

import transformers
from huggingface_hub import constants

from tvmbench.errors import InputError
from tvmbench.frontends.inputs import Declared
from tvmbench.frontends.origin import Origin

_TOKENS, _DECODER_TOKENS = 128, 32
_IMAGE_SIZE, _AUDIO_SAMPLES = 224, 16000  # where the model does not care


# A configuration can name a backbone or a kernel on the hub, which the library would then fetch.
@mock.patch.object(constants, "HF_HUB_OFFLINE", True)
def load(origin: Origin) -> tuple[Any, list[Declared]]:
    """With the head that it was saved with. No code or pickle of the repository's is run."""
    config = transformers.AutoConfig.from_pretrained(origin.path, trust_remote_code=False)
    for part in (config, config.get_text_config()):
        part.use_cache = False  # a cache of keys is no tensor, and a later call never comes
    saved_as = next(iter(config.architectures or ()), "")
    model_class = getattr(transformers, saved_as, transformers.AutoModel)
    module = model_class.from_pretrained(
        origin.path, config=config, dtype="float32", use_safetensors=True
    )
    return module.eval(), _inputs(module, config)


def _inputs(module: Any, config: Any) -> list[Declared]:
    def tokens(name: str, length: int) -> Declared:
        longest = getattr(config, "max_position_embeddings", None) or length
        return Declared(name, "int64", (None, None), (1, min(length, longest)))

    match name := module.main_input_name:
        case "input_ids":
            declared = [tokens(name, _TOKENS), tokens("attention_mask", _TOKENS)]
        case "pixel_values":
            vision = getattr(config, "encoder", config)
            size, channels = (
                getattr(vision, "image_size", _IMAGE_SIZE),
                getattr(vision, "num_channels", 3),
            )
            usual = (1, channels, *((size, size) if isinstance(size, int) else size))
            declared = [Declared(name, "float32", (None, channels, None, None), usual)]
        case "input_values":
            declared = [Declared(name, "float32", (None, None), (1, _AUDIO_SAMPLES))]
        case "input_features" if hasattr(config, "max_source_positions"):
            axes = (None, config.num_mel_bins, 2 * config.max_source_positions)
            declared = [Declared(name, "float32", axes, (1, *axes[1:]))]
        case _:
            raise InputError(
                f"tvmbench cannot guess the shape of {name!r}. "
                "Pass module.py:factory, a function that returns the model and example inputs."
            )
    if config.is_encoder_decoder and hasattr(config.get_text_config(decoder=True), "vocab_size"):
        declared.append(tokens("decoder_input_ids", _DECODER_TOKENS))
    return declared

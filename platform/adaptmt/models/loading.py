"""Reading a model's files into a Hugging Face model."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from safetensors import SafetensorError, safe_open

from adaptmt.errors import AdaptmtError, require
from adaptmt.models.legacy_weights import is_legacy, read_legacy
from adaptmt.models.source import WEIGHT_FILES, ModelSource
from adaptmt.storage.paths import children, exists


@contextmanager
def reading_weights(source: ModelSource) -> Iterator[None]:
    try:
        yield
    except UnpicklingError:
        raise AdaptmtError(
            f"model {source.name}: its .bin file holds more than tensors, and is not loaded."
        ) from None
    except (AdaptmtError, EOFError, OSError, RuntimeError, SafetensorError, ValueError) as error:
        cause = "the file ends early." if isinstance(error, EOFError) else error
        raise AdaptmtError(f"model {source.name}: cannot load its weights: {cause}") from None


def auto_class(config: Any) -> Any:
    import transformers as hf

    return hf.AutoModelForSeq2SeqLM if config.is_encoder_decoder else hf.AutoModelForCausalLM


def load_pretrained(source: ModelSource) -> Any:
    import transformers

    transformers.logging.disable_progress_bar()
    # It warns needlessly of every Flan-T5's untied weights. Missing ones are checked below.
    transformers.logging.set_verbosity_error()
    folder = source.all_files()
    with reading_weights(source):
        model, loading = _from_files(folder)
    # transformers fills what a file lacks with random numbers.
    missing = sorted(key for key in loading["missing_keys"] if "embed_positions" not in key)
    require(not missing, f"model {source.name}: its weights lack {', '.join(missing[:3])}.")
    if model.config.model_type == "marian":
        # Some OPUS-MT files hold a stale output layer, which transformers would leave untied.
        model.tie_weights()
    return model


def _from_files(folder: Path) -> tuple[Any, dict[str, Any]]:
    """Return the Hugging Face model, and transformers' report on the weights that it found."""
    import transformers as hf

    options = {"dtype": torch.float32, "output_loading_info": True}
    config = hf.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    safetensors, pickles = (children(folder, pattern) for pattern in WEIGHT_FILES)
    if safetensors or not all(map(is_legacy, pickles)):
        return auto_class(config).from_pretrained(
            folder, trust_remote_code=False, weights_only=True, **options
        )
    weights = {name: weight for path in pickles for name, weight in read_legacy(path).items()}
    # Given weights, transformers reads no folder. The oldest models have these in config.json.
    has_own_file = exists(folder / "generation_config.json")
    generation = (
        hf.GenerationConfig.from_pretrained(folder)
        if has_own_file
        else hf.GenerationConfig.from_model_config(hf.PreTrainedConfig.get_config_dict(folder)[0])
    )
    return (
        auto_class(config)
        ._model_mapping[type(config)]
        .from_pretrained(
            None, config=config, state_dict=weights, generation_config=generation, **options
        )
    )


def adapter_weights(folder: Path) -> dict[str, torch.Tensor]:
    found: dict[str, torch.Tensor] = {}
    for path in children(folder, "model*.safetensors"):
        with safe_open(path, "pt") as file:
            names = [name for name in list(file.keys()) if name.startswith("adapters.")]
            found |= {name.removeprefix("adapters."): file.get_tensor(name) for name in names}
    return found

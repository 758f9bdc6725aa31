"""A pretrained translation model, set to one direction."""

import hashlib
import json
from functools import cached_property
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import nn

from adaptmt.errors import AdaptmtError, require
from adaptmt.models.families import family_of
from adaptmt.models.layers import Adapter, Block
from adaptmt.models.legacy_weights import is_legacy, read_legacy
from adaptmt.models.source import WEIGHT_FILES, ModelSource
from adaptmt.models.tokenizer import Tokenizer
from adaptmt.storage.paths import children, exists


class Model:
    """`network` shares its weights with the Hugging Face model, which loads and saves them."""

    def __init__(self, source: ModelSource, src: str, tgt: str) -> None:
        import transformers

        transformers.logging.disable_progress_bar()
        # It warns needlessly of every Flan-T5's untied weights. Missing ones are checked below.
        transformers.logging.set_verbosity_error()
        self.source = source
        self.tokenizer = Tokenizer(source, src, tgt)
        try:
            self.pretrained, loading = _load_pretrained(source.all_files())
        except UnpicklingError:
            raise AdaptmtError(
                f"model {source.name}: its .bin file holds more than tensors, and is not loaded."
            ) from None
        except (EOFError, OSError, RuntimeError, SafetensorError, ValueError) as error:
            cause = "the file ends early." if isinstance(error, EOFError) else error
            raise AdaptmtError(f"model {source.name}: cannot load its weights: {cause}") from None
        # transformers fills what a file lacks with random numbers.
        missing = sorted(key for key in loading["missing_keys"] if "embed_positions" not in key)
        require(not missing, f"model {source.name}: its weights lack {', '.join(missing[:3])}.")
        self.network = family_of(self.pretrained.config).network(self.pretrained).eval()
        if size := getattr(self.pretrained.config, "adapter_size", None):
            encoder_only = getattr(self.pretrained.config, "adapters_in_encoder_only", False)
            adapters = self.add_adapters(size, encoder_only=encoder_only)
            adapters.load_state_dict(_adapter_weights(source.all_files()))
        generation = self.pretrained.generation_config
        self.banned_tokens: list[int] = [
            words[0] for words in generation.bad_words_ids or () if len(words) == 1
        ]
        self.forces_eos: bool = generation.forced_eos_token_id is not None

    @cached_property
    def fingerprint(self) -> str:
        """The hash of the weights and the vocabulary, whatever files they came from."""
        tokens = sorted(self.tokenizer.pretrained.get_vocab().items())
        # A sorted set, so that a library that reorders or ties weights anew changes nothing.
        # Tables of positions may be computed on loading, with each platform's rounding.
        weights = {
            hashlib.sha256(weight.detach().cpu().contiguous().numpy().data).hexdigest()
            for name, weight in self.pretrained.named_parameters()
            if "embed_positions" not in name
        }
        return hashlib.sha256(json.dumps([tokens, sorted(weights)]).encode()).hexdigest()

    @property
    def has_adapters(self) -> bool:
        return hasattr(self.pretrained, "adapters")

    def add_adapters(self, size: int, seed: int = 0, encoder_only: bool = False) -> nn.Module:
        """Put a new adapter after every layer, or after the encoder's embedding and its layers.

        They are saved with the other weights.
        """
        torch.manual_seed(seed)
        config, width = self.pretrained.config, self.network.head.output.in_features
        config.adapter_size, self.pretrained.adapters = size, nn.ModuleList()

        def adapter() -> nn.Module:
            return self.pretrained.adapters.append(Adapter(width, size).to(self.network.device))[-1]

        if encoder_only:
            config.adapters_in_encoder_only = True
            self.network.encoder.after_embedding.append(adapter())
        for module in list((self.network.encoder if encoder_only else self.network).modules()):
            if isinstance(module, Block):
                module.adapter = adapter()
        return self.pretrained.adapters

    def forget(self, seed: int) -> None:
        """Give the Hugging Face model the random weights that its architecture starts with."""
        torch.manual_seed(seed)
        untrained = type(self.pretrained)(self.pretrained.config)
        self.pretrained.load_state_dict(untrained.state_dict(), strict=False)

    def save(self, folder: Path) -> None:
        """Write a plain Hugging Face folder."""
        self.pretrained.save_pretrained(folder)
        self.tokenizer.pretrained.save_pretrained(folder)


def _load_pretrained(folder: Path) -> tuple[Any, dict[str, Any]]:
    """Return the Hugging Face model, and transformers' report on the weights that it found."""
    import transformers as hf

    options = {"dtype": torch.float32, "output_loading_info": True}
    safetensors, pickles = (children(folder, pattern) for pattern in WEIGHT_FILES)
    if safetensors or not all(map(is_legacy, pickles)):
        return hf.AutoModelForSeq2SeqLM.from_pretrained(
            folder, trust_remote_code=False, weights_only=True, **options
        )
    weights = {name: weight for path in pickles for name, weight in read_legacy(path).items()}
    config = hf.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    # Given weights, transformers reads no folder. The oldest models have these in config.json.
    has_own_file = exists(folder / "generation_config.json")
    generation = (
        hf.GenerationConfig.from_pretrained(folder)
        if has_own_file
        else hf.GenerationConfig.from_model_config(hf.PreTrainedConfig.get_config_dict(folder)[0])
    )
    return hf.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING[type(config)].from_pretrained(
        None, config=config, state_dict=weights, generation_config=generation, **options
    )


def _adapter_weights(folder: Path) -> dict[str, torch.Tensor]:
    found: dict[str, torch.Tensor] = {}
    for path in children(folder, "model*.safetensors"):
        with safe_open(path, "pt") as file:
            names = [name for name in list(file.keys()) if name.startswith("adapters.")]
            found |= {name.removeprefix("adapters."): file.get_tensor(name) for name in names}
    return found

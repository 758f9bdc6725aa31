"""A pretrained translation model, set to one direction."""

import hashlib
import json
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import torch
from torch import nn

from adaptmt.errors import require
from adaptmt.models.layers import Adapter, Block
from adaptmt.models.loading import adapter_weights, load_pretrained, reading_weights
from adaptmt.models.lora import Factors, LoraLinear, attach, read_adapter, write_adapter
from adaptmt.models.source import PROMPT, ModelSource
from adaptmt.models.tokenizer import Tokenizer


class Model:
    """`network` shares its weights with the Hugging Face model, which loads and saves them."""

    def __init__(
        self, source: ModelSource, src: str, tgt: str, lora_rank: int | None = None, seed: int = 0
    ) -> None:
        """With a `lora_rank` only a LoRA adapter is trainable. Without, any is merged in."""
        self.source, self.tokenizer = source, Tokenizer(source, src, tgt)
        self.pretrained = load_pretrained(source.whole)
        self.network = self.tokenizer.family.network(self.pretrained).eval()
        layers, factors = self._linear_layers(), dict[str, Factors]()
        if source.base:
            with reading_weights(source):
                factors = read_adapter(source.all_files(), layers)
        if lora_rank:
            generator = torch.Generator().manual_seed(seed)
            rank = max([lora_rank, *(len(each.down) for each in factors.values())])
            given = {k: factors.get(k) or Factors.none_for(x) for k, x in layers.items()}
            self.set_lora({name: each.widened(rank, generator) for name, each in given.items()})
        else:
            for name, each in factors.items():
                layers[name].weight.detach().add_(each.product())
        if size := getattr(self.pretrained.config, "adapter_size", None):
            require(not lora_rank, f"model {source.name} has adapters, and so takes no LoRA.")
            encoder_only = getattr(self.pretrained.config, "adapters_in_encoder_only", False)
            adapters = self.add_adapters(size, encoder_only=encoder_only)
            adapters.load_state_dict(adapter_weights(source.all_files()))
        generation = self.pretrained.generation_config
        self.banned_tokens: list[int] = [
            words[0] for words in generation.bad_words_ids or () if len(words) == 1
        ]
        self.forces_eos: bool = generation.forced_eos_token_id is not None
        self.renormalises = bool(generation.renormalize_logits and self.banned_tokens)

    @cached_property
    def fingerprint(self) -> str:
        """The hash of the weights, the vocabulary and any prompt, whatever files they came from."""
        tokens = sorted(self.tokenizer.pretrained.get_vocab().items())
        # A sorted set, so that a library that reorders or ties weights anew changes nothing.
        # Tables of positions may be computed on loading, with each platform's rounding.
        weights = {
            hashlib.sha256(weight.detach().cpu().contiguous().numpy().data).hexdigest()
            for name, weight in self.pretrained.named_parameters()
            if "embed_positions" not in name
        }
        parts = [tokens, sorted(weights), *filter(None, [self.tokenizer.template])]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()

    @property
    def lora(self) -> dict[str, Factors]:
        """The factors that are being trained, by the name of their layer in transformers."""
        layers = self.pretrained.named_modules()
        return {name: Factors(x.down, x.up) for name, x in layers if isinstance(x, LoraLinear)}

    def set_lora(self, factors: Mapping[str, Factors]) -> None:
        """Freeze the model, and give it these factors to train."""
        attach(self.pretrained, factors)
        self.network = self.tokenizer.family.network(self.pretrained).eval()

    @property
    def has_adapters(self) -> bool:
        return hasattr(self.pretrained, "adapters")

    def add_adapters(self, size: int, seed: int = 0, encoder_only: bool = False) -> nn.Module:
        """Put a new adapter after every layer, or after any encoder's embedding and its layers.

        They are saved with the other weights.
        """
        torch.manual_seed(seed)
        config, width = self.pretrained.config, self.network.head.output.in_features
        config.adapter_size, self.pretrained.adapters = size, nn.ModuleList()

        def adapter() -> nn.Module:
            return self.pretrained.adapters.append(Adapter(width, size).to(self.network.device))[-1]

        if encoder := self.network.encoder if encoder_only else None:
            config.adapters_in_encoder_only = True
            encoder.after_embedding.append(adapter())
        for module in list((encoder or self.network).modules()):
            if isinstance(module, Block):
                module.adapter = adapter()
        return self.pretrained.adapters

    def forget(self, seed: int) -> None:
        """Give the Hugging Face model the random weights that its architecture starts with."""
        torch.manual_seed(seed)
        untrained = type(self.pretrained)(self.pretrained.config)
        self.pretrained.load_state_dict(untrained.state_dict(), strict=False)

    def save(self, folder: Path) -> None:
        """Write a plain Hugging Face folder, or only the LoRA adapter that is being trained."""
        tokenizer = self.tokenizer
        if factors := self.lora:
            write_adapter(folder, factors, self.source.whole, bool(tokenizer.prompt))
        else:
            self.pretrained.save_pretrained(folder)
        if not factors or self.source.tokenizer_files() != self.source.whole.small_files():
            tokenizer.pretrained.save_pretrained(folder)
        if tokenizer.template:
            (folder / PROMPT).write_bytes(tokenizer.template.encode())

    def _linear_layers(self) -> dict[str, nn.Linear]:
        """Return those of the network's blocks, by their names in transformers."""
        inside = {x for block in self.network.blocks for x in block.modules()}
        layers = self.pretrained.named_modules()
        return {name: x for name, x in layers if isinstance(x, nn.Linear) and x in inside}

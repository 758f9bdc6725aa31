"""A pretrained translation model, set to one direction."""

import hashlib
import json
from functools import cached_property
from pathlib import Path

import torch
from safetensors import SafetensorError

from adaptmt.errors import AdaptmtError, require
from adaptmt.models.families import family_of
from adaptmt.models.source import ModelSource
from adaptmt.models.vocabulary import Vocabulary


class Model:
    """`network` shares its weights with the Hugging Face model, which loads and saves them."""

    def __init__(self, source: ModelSource, src: str, tgt: str) -> None:
        import transformers

        transformers.logging.disable_progress_bar()
        # It warns needlessly of every Flan-T5's untied weights. Missing ones are checked below.
        transformers.logging.set_verbosity_error()
        self.source = source
        self.vocabulary = Vocabulary(source, src, tgt)
        try:
            self.pretrained, loading = transformers.AutoModelForSeq2SeqLM.from_pretrained(
                source.all_files(),
                dtype=torch.float32,
                trust_remote_code=False,
                output_loading_info=True,
            )
        except (OSError, RuntimeError, SafetensorError) as error:
            raise AdaptmtError(f"model {source.name}: cannot load its weights: {error}") from None
        # transformers fills what a file lacks with random numbers.
        missing = sorted(key for key in loading["missing_keys"] if "embed_positions" not in key)
        require(not missing, f"model {source.name}: its weights lack {', '.join(missing[:3])}.")
        self.network = family_of(self.pretrained.config).network(self.pretrained).eval()
        generation = self.pretrained.generation_config
        self.banned_tokens: list[int] = [
            words[0] for words in generation.bad_words_ids or () if len(words) == 1
        ]
        self.forces_eos: bool = generation.forced_eos_token_id is not None

    @cached_property
    def fingerprint(self) -> str:
        """Names the weights and the vocabulary, whatever files they came from."""
        tokens = sorted(self.vocabulary.tokenizer.get_vocab().items())
        # A sorted set, so that a library that reorders or ties weights anew changes nothing.
        # Tables of positions may be computed on loading, with each platform's rounding.
        weights = {
            hashlib.sha256(weight.detach().cpu().contiguous().numpy().data).hexdigest()
            for name, weight in self.pretrained.named_parameters()
            if "embed_positions" not in name
        }
        return hashlib.sha256(json.dumps([tokens, sorted(weights)]).encode()).hexdigest()

    def save(self, folder: Path) -> None:
        """Write a plain Hugging Face folder."""
        self.pretrained.save_pretrained(folder)
        self.vocabulary.tokenizer.save_pretrained(folder)

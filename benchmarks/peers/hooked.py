"""kNN-MT the way knn-transformers does it: FAISS IVF-PQ, and a hook on `generate`."""

from collections.abc import Sequence
from typing import Any

import faiss
import torch
from torch import Tensor

from adaptmt.data.text import Pair
from adaptmt.decoding.precision import compute_dtype
from adaptmt.decoding.search import EXTRA_TOKENS
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.models.batch import token_batches
from adaptmt.models.model import Model
from adaptmt.models.source import ModelSource
from peers.padded import IGNORED, final_states, forced_inputs, source_inputs

FORWARD_TOKENS, GENERATE_TOKENS = 1024, 1024
LISTS, CODE_BYTES, PROBES = 1024, 64, 32
K, LAMBDA = 8, 0.3
TAU_OVER_NEAREST = 0.135  # of the median distance from a dev query to its nearest key


class HookedGenerate:
    def __init__(self, model: str, src: str, tgt: str) -> None:
        loaded = Model(ModelSource.find(model), src, tgt)
        self._tokenizer = loaded.tokenizer
        self._model = loaded.pretrained.to(compute_dtype("auto", torch.device("cpu")))

    def build(self, pairs: Sequence[Pair]) -> int:
        keys, self._values = self._entries(pairs)
        kind = f"IVF{min(LISTS, len(keys) // 39)},PQ{CODE_BYTES}np"
        self._index = faiss.index_factory(keys.size(1), kind)
        self._index.train(keys.numpy())
        self._index.add(keys.numpy())
        self._index.nprobe = PROBES
        return len(keys)

    def calibrate(self, dev: Sequence[Pair]) -> None:
        nearest, _ = self._index.search(self._entries(dev)[0].numpy(), 1)
        self._tau = TAU_OVER_NEAREST * float(torch.from_numpy(nearest).median())

    def translate(self, lines: Sequence[str], settings: DecodeSettings) -> list[str]:
        model, tokenizer, found = self._model, self._tokenizer, {}
        sources = tokenizer.encode_sources(lines)
        with (
            model.get_decoder().register_forward_hook(self._note_states),
            model.get_output_embeddings().register_forward_hook(self._mix),
        ):
            for batch in token_batches([len(each) for each in sources], GENERATE_TOKENS):
                longest = len(sources[batch[0]])
                outputs = model.generate(
                    **source_inputs(model, [sources[index] for index in batch]),
                    num_beams=settings.beam,
                    length_penalty=settings.length_penalty,
                    early_stopping=True,
                    max_new_tokens=int(settings.max_length_ratio * longest) + EXTRA_TOKENS,
                    forced_bos_token_id=next(iter(tokenizer.start[1:]), None),
                )
                found.update(zip(batch, map(tokenizer.decode, outputs.tolist()), strict=True))
        return [found[index] for index in range(len(lines))]

    @torch.inference_mode()
    def _entries(self, pairs: Sequence[Pair]) -> tuple[Tensor, Tensor]:
        examples, keys, values = self._tokenizer.examples(pairs), [], []
        for batch in token_batches([each.length for each in examples], FORWARD_TOKENS):
            inputs, labels = forced_inputs(self._model, [examples[index] for index in batch])
            keys.append(final_states(self._model, inputs)[labels != IGNORED].float())
            values.append(labels[labels != IGNORED])
        return torch.cat(keys), torch.cat(values)

    def _note_states(self, _module: Any, _inputs: Any, output: Any) -> None:
        self._states = output.last_hidden_state[:, -1]

    def _mix(self, _module: Any, _inputs: Any, logits: Tensor) -> Tensor:
        found = self._index.search(self._states.float().numpy(), K)
        distances, ids = map(torch.from_numpy, found)
        mixed = logits[:, -1].float().softmax(-1) * (1 - LAMBDA)
        mixed.scatter_add_(1, self._values[ids], LAMBDA * (-distances / self._tau).softmax(-1))
        return mixed.log()[:, None]

"""CTranslate2 in int8, with a single-thread replica on each core."""

from collections.abc import Sequence

import ctranslate2

from adaptmt.decoding.search import output_limit
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.models.batch import token_batches
from adaptmt.models.source import ModelSource
from adaptmt.models.tokenizer import Tokenizer
from harness import cores


def convert(model: str, folder: str) -> None:
    converter = ctranslate2.converters.TransformersConverter(
        str(ModelSource.find(model).all_files())
    )
    converter.convert(folder, quantization="int8", force=True)


class CTranslate2:
    def __init__(
        self, folder: str, model: str, src: str, tgt: str, batch_tokens: int, threads: int = 1
    ) -> None:
        """One replica with all the `threads` suits single lines."""
        self._tokenizer = Tokenizer(ModelSource.find(model), src, tgt)
        self._batch_tokens = batch_tokens
        self._translator = ctranslate2.Translator(
            folder, compute_type="int8", inter_threads=cores() // threads, intra_threads=threads
        )

    def translate(self, lines: Sequence[str], settings: DecodeSettings) -> list[str]:
        """Batched here, so that its hypotheses have about the length limit that ours have."""
        tokenizer, pretrained = self._tokenizer, self._tokenizer.pretrained
        sources = list(map(pretrained.convert_ids_to_tokens, tokenizer.encode_sources(lines)))
        forced, waiting = pretrained.convert_ids_to_tokens(tokenizer.start[1:]), {}
        for batch in token_batches([len(each) for each in sources], self._batch_tokens):
            limit = output_limit(sources[batch[0]], settings, tokenizer.max_target_tokens)
            results = self._translator.translate_batch(
                [sources[index] for index in batch],
                [forced] * len(batch) if forced else None,
                beam_size=settings.beam,
                length_penalty=settings.length_penalty,
                max_decoding_length=limit,
                asynchronous=True,
            )
            waiting.update(zip(batch, results, strict=True))
        outputs = (waiting[index].result().hypotheses[0] for index in range(len(lines)))
        return [tokenizer.decode(pretrained.convert_tokens_to_ids(each)) for each in outputs]


class Generator:
    """For a decoder-only model. The prompt's prefix is its static prompt, which it caches."""

    def __init__(self, folder: str, model: str, src: str, tgt: str, batch_tokens: int) -> None:
        self._tokenizer = Tokenizer(ModelSource.find(model), src, tgt)
        self._batch_tokens = batch_tokens
        self._generator = ctranslate2.Generator(
            folder, compute_type="int8", inter_threads=cores(), intra_threads=1
        )

    def translate(self, lines: Sequence[str], settings: DecodeSettings) -> list[str]:
        tokenizer, names = self._tokenizer, self._tokenizer.pretrained.convert_ids_to_tokens
        sources, waiting = tokenizer.encode_sources(lines), {}
        for batch in token_batches([len(each) for each in sources], self._batch_tokens):
            results = self._generator.generate_batch(
                [names(sources[index] + tokenizer.start) for index in batch],
                static_prompt=names(tokenizer.prompt.prefix),
                include_prompt_in_result=False,
                beam_size=settings.beam,
                length_penalty=settings.length_penalty,
                end_token=tokenizer.end_tokens,
                max_length=output_limit(sources[batch[0]], settings, tokenizer.max_target_tokens),
                asynchronous=True,
            )
            waiting.update(zip(batch, results, strict=True))
        outputs = (waiting[index].result().sequences_ids[0] for index in range(len(lines)))
        return [tokenizer.decode(each) for each in outputs]

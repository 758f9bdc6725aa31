"""Writing a package as a Hugging Face folder, with its datastores and settings beside the model."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from adaptmt.errors import require
from adaptmt.models.model import Model
from adaptmt.retrieval.datastore import Datastore
from adaptmt.serving.card import model_card
from adaptmt.serving.package import Package

STORES = "datastores"


def write_folder(
    package: Package, folder: Path, for_transformers: bool = True, as_adapter: bool = False
) -> None:
    require(not as_adapter or bool(package.model.base), "this model has no LoRA adapter.")
    model = Model(package.model, package.src, package.tgt)
    require(
        not (for_transformers and model.has_adapters),
        "this model has adapters, which transformers would ignore. Export it with --mlflow.",
    )
    datastores = {Datastore.open(each): each for each in package.datastores}
    for datastore, original in datastores.items():
        datastore.check(model, original)
    if as_adapter:
        del model  # or a large one would be in memory twice
        model = Model(package.model, package.src, package.tgt, lora_rank=1)
    card = model_card(model, package.origin, _set_defaults(model, package))
    model.save(folder)
    if as_adapter:
        model.tokenizer.pretrained.save_pretrained(folder)
        model.pretrained.generation_config.save_pretrained(folder)
    copies = tuple(folder / STORES / str(number) for number in range(1, len(datastores) + 1))
    for datastore, copy in zip(datastores, copies, strict=True):
        datastore.export(copy)
    replace(package, datastores=copies).save(folder)
    (folder / "README.md").write_text(card, encoding="utf-8")


def _set_defaults(model: Model, package: Package) -> str:
    """Make a bare `generate` search as we do. Returns the text that must precede a source."""
    from transformers import GenerationConfig

    tokenizer, decode, old = model.tokenizer, package.decode, model.pretrained.generation_config
    pretrained, (start, *language) = tokenizer.pretrained, tokenizer.start
    searching = {"num_beams": decode.beams, "length_penalty": decode.length_penalty}
    sampling = {"do_sample": True, "temperature": decode.temperature, "top_k": 0}
    own: dict[str, Any] = {
        "decoder_start_token_id": start,
        "forced_bos_token_id": language[0] if language else None,
        "eos_token_id": tokenizer.eos,
        "max_length": tokenizer.max_source_tokens,
    }
    if tokenizer.prompt:
        ends = list(dict.fromkeys([tokenizer.eos, *tokenizer.end_tokens]))
        own = {"eos_token_id": ends, "min_new_tokens": 1, "max_new_tokens": own["max_length"]}
    model.pretrained.generation_config = GenerationConfig(
        forced_eos_token_id=old.forced_eos_token_id,
        pad_token_id=pretrained.pad_token_id,
        bad_words_ids=[[each] for each in model.banned_tokens] or None,
        renormalize_logits=old.renormalize_logits,
        **own,
        **(sampling if decode.sample else searching if decode.beam > 1 else {"num_beams": 1}),
    )
    prefix = pretrained.decode(tokenizer.source_prefix, clean_up_tokenization_spaces=False).strip()
    if language and not tokenizer.prompt:
        pretrained.src_lang = pretrained.init_kwargs["src_lang"] = prefix.strip("_")
    return f"{prefix} " if prefix and not language else ""

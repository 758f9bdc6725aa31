"""Writing a package as a Hugging Face folder, with its datastores and settings beside the model."""

from dataclasses import replace
from pathlib import Path

from adaptmt.errors import require
from adaptmt.models.model import Model
from adaptmt.retrieval.datastore import Datastore
from adaptmt.serving.package import Package

STORES = "datastores"
CARD = """---
pipeline_tag: translation
library_name: transformers
language: ["{src}", "{tgt}"]
---

Translates {src} to {tgt}. Exported by adaptmt{origin}.

```python
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer


def translate(folder, sentence):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForSeq2SeqLM.from_pretrained(folder)
    inputs = tokenizer({prompt}sentence, return_tensors="pt")
    return tokenizer.decode(model.generate(**inputs)[0, {start}:], skip_special_tokens=True)
```

That is the model alone. `adaptmt translate --model FOLDER` also splits paragraphs, and keeps
placeholders and tags, and uses the terms in any `glossary.jsonl`. It retrieves from any
`datastores/`, which hold sentence pairs as plain text.
"""


def write_folder(package: Package, folder: Path, for_transformers: bool = True) -> None:
    model = Model(package.model, package.src, package.tgt)
    require(
        not (for_transformers and model.has_adapters),
        "this model has adapters, which transformers would ignore. Export it with --mlflow.",
    )
    datastores = {Datastore.open(each): each for each in package.datastores}
    for datastore, original in datastores.items():
        datastore.check(model, original)
    prompt = _set_defaults(model, package)
    model.save(folder)
    copies = tuple(folder / STORES / str(number) for number in range(1, len(datastores) + 1))
    for datastore, copy in zip(datastores, copies, strict=True):
        datastore.export(copy)
    replace(package, datastores=copies).save(folder)
    origin = f": {package.origin}" if package.origin else ""
    start = len(model.tokenizer.start)
    card = CARD.format(src=package.src, tgt=package.tgt, origin=origin, prompt=prompt, start=start)
    (folder / "README.md").write_text(card, encoding="utf-8")


def _set_defaults(model: Model, package: Package) -> str:
    """Make a bare `generate` search as we do. Returns the code for what must precede a source."""
    from transformers import GenerationConfig

    tokenizer, decode, old = model.tokenizer, package.decode, model.pretrained.generation_config
    pretrained, (start, *language) = tokenizer.pretrained, tokenizer.start
    searching = {"num_beams": decode.beams, "length_penalty": decode.length_penalty}
    sampling = {"do_sample": True, "temperature": decode.temperature, "top_k": 0}
    model.pretrained.generation_config = GenerationConfig(
        decoder_start_token_id=start,
        forced_bos_token_id=language[0] if language else None,
        eos_token_id=tokenizer.eos,
        forced_eos_token_id=old.forced_eos_token_id,
        pad_token_id=pretrained.pad_token_id,
        bad_words_ids=[[each] for each in model.banned_tokens] or None,
        max_length=tokenizer.max_source_tokens,
        **(sampling if decode.sample else searching if decode.beam > 1 else {"num_beams": 1}),
    )
    prefix = pretrained.decode(tokenizer.source_prefix, clean_up_tokenization_spaces=False).strip()
    if language:
        pretrained.src_lang = pretrained.init_kwargs["src_lang"] = prefix.strip("_")
    return f"{prefix + ' '!r} + " if prefix and not language else ""

"""The README of an export, with the code that translates without adaptmt."""

from adaptmt.models.loading import auto_class
from adaptmt.models.model import Model
from adaptmt.models.prompts import SOURCE

CARD = """---
pipeline_tag: translation
library_name: {library}
language: ["{src}", "{tgt}"]
---

Translates {src} to {tgt}. Exported by adaptmt{origin}.

```python
{imports}


def translate(folder, sentence):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = {kind}.from_pretrained(folder{options})
{settings}    inputs = tokenizer({text}, return_tensors="pt")
    output = model.generate(**inputs)[0, {start}:]
    return tokenizer.decode(output, skip_special_tokens=True).strip()
```

That is the model alone. `adaptmt translate --model FOLDER` also splits paragraphs, and keeps
placeholders and tags, and uses the terms in any `glossary.jsonl`. It retrieves from any
`datastores/`, which hold sentence pairs as plain text.
"""


def model_card(model: Model, origin: str | None, prefix: str) -> str:
    """`prefix` is the text that an encoder must get before each source."""
    tokenizer, kind = model.tokenizer, auto_class(model.tokenizer.config).__name__
    fields = {
        "library": "transformers",
        "imports": f"from transformers import {kind}, AutoTokenizer",
        "kind": kind,
        "options": "",
        "settings": "",
        "text": f"{prefix!r} + sentence" if prefix else "sentence",
        "start": str(len(tokenizer.start)),
    }
    if tokenizer.prompt:
        before, _, after = tokenizer.prompt.text.partition(SOURCE)
        fields["text"] = f"{before!r} + sentence + {after!r}, add_special_tokens=False"
        fields |= {"start": "inputs.input_ids.size(1) ", "options": ', dtype="float32"'}
    if model.lora:
        fields["kind"] = kind = kind.replace("Auto", "AutoPeft")
        fields |= {
            "library": "peft",
            "imports": f"from peft import {kind}\n"
            "from transformers import AutoTokenizer, GenerationConfig",
            "settings": "    model.generation_config = GenerationConfig.from_pretrained(folder)\n",
        }
    origin = f": {origin}" if origin else ""
    return CARD.format(src=tokenizer.src, tgt=tokenizer.tgt, origin=origin, **fields)

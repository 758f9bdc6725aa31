"""A small language of instructions, and a tiny model that translates every word of it.

The other tiny models hardly read their sources, so they cannot show a changed meaning.
"""

import random
from typing import NamedTuple

import torch
import transformers as hf

import tiny_models

WORDS = {
    "number": {str(each): str(each) for each in (2, 5, 10, 20, 40)},
    "colour": {"red": "rote", "green": "grüne", "white": "weiße"},
    "times": {"once": "einmal", "twice": "zweimal"},
    "period": {"day": "Tag", "week": "Woche", "month": "Monat"},
    "when": {"before": "vor", "after": "nach"},
    "negation": {"": "", "do not ": "nicht "},
    "ending": {"": "", " with water": " mit Wasser", " at home": " daheim"},
}
USUAL_TERM, HOUSE_TERM = "Tabletten", "Dragees"


class Instruction(NamedTuple):
    number: str
    colour: str
    times: str
    period: str
    when: str
    negation: str
    ending: str

    @classmethod
    def draw(cls, dice):
        return cls(*(dice.choice([*WORDS[each]]) for each in cls._fields))

    @property
    def source(self):
        n, colour, times, period, when, negation, ending = self
        return f"Please {negation}take {n} {colour} pills {times} a {period} {when} meals{ending}."

    def target(self, term=HOUSE_TERM):
        german = (WORDS[name][word] for name, word in self._asdict().items())
        n, colour, times, period, when, negation, ending = german
        return f"Bitte {negation}{times} pro {period} {n} {colour} {term} {when} Tisch{ending}."


@torch.enable_grad()
def build(folder):
    """The model mostly writes the usual term, so the house term shows what a datastore adds."""
    dice = random.Random(0)

    def pairs(count):
        drawn = (Instruction.draw(dice) for _ in range(count))
        return [
            (x.source, x.target(HOUSE_TERM if dice.random() < 0.2 else USUAL_TERM)) for x in drawn
        ]

    text = " ".join(side for pair in pairs(300) for side in pair).replace(".", "")
    pieces = [(x, -1.0) for x in (".", *(f"▁{word}" for word in sorted({*text.split()})))]
    special = [("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0)]
    prompt = [(f"▁{word}", -1.0) for word in tiny_models.T5_PROMPT.split()]
    letters = [(each, -9.0) for each in sorted({*text.replace(" ", "▁")})]
    tokenizer = hf.T5Tokenizer(vocab=[*special, *pieces, *prompt, *letters], extra_ids=0)
    torch.manual_seed(0)
    shape = {"d_model": 48, "d_kv": 12, "d_ff": 64, "num_layers": 1, "num_heads": 4}
    config = hf.T5Config(vocab_size=len(tokenizer), decoder_start_token_id=0, **shape)
    model = hf.T5ForConditionalGeneration(config).eval()
    optimizer = torch.optim.Adam(model.parameters(), 5e-3)
    for _ in range(300):
        logits, labels = tiny_models.forced_logits("t5", model, tokenizer, pairs(16))
        torch.nn.functional.cross_entropy(logits, labels, label_smoothing=0.1).backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)

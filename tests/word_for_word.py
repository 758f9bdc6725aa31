"""A pipeline around a stand-in for a model, which translates word for word and aligns exactly."""

import re

import torch

from adaptmt.decoding.settings import DecodeSettings
from adaptmt.models.batch import Example
from adaptmt.models.languages import T5_PROMPTS
from adaptmt.translation.alignment import Alignment
from adaptmt.translation.pipeline import Pipeline

GERMAN = {
    **{"the": "die", "red": "rote", "door": "Tür", "doors": "Türen", "open": "öffne", "and": "und"},
    **{"wall": "Wand", "file": "Datei", "files": "Dateien", "no": "keine", "you": "du", "in": "in"},
    **{"have": "hast", "exit": "beenden", "take": "nimm", "see": "siehe", "part": "Teil"},
    **{
        "it": "es",
        "now": "jetzt",
        "paint": "streiche",
        "close": "schließe",
        "french": "Französisch",
    },
}
WORD = re.compile(r"\w+|\S")
EOS = 1


def translated(text):
    """`now` moves to the front, so that the order changes too."""

    def word(found):
        return GERMAN.get(found[0].lower(), found[0])

    moved = re.sub(r"^(.+) now\b", r"now \1", text)
    output = WORD.sub(word, moved)
    return output[:1].upper() + output[1:] if text[:1].isupper() else output


class Characters:
    """A tokenizer with a token for each character, and for each word that the stand-in knows."""

    src, tgt, unknown, eos, prompts, max_target_tokens = "en", "de", 0, EOS, T5_PROMPTS, 10_000
    source_ranks = torch.ones(0x110000 + len(GERMAN), dtype=torch.long)
    without_signals, breaks_off_at, prompt = staticmethod(list), None, None

    def encode_sources(self, lines):
        known = {word: [0x110000 + number] for number, word in enumerate(GERMAN)}
        return [[*known.get(x, (0 if y == "≥" else ord(y) for y in x)), EOS] for x in lines]

    def encode_targets(self, lines):
        return [[*map(ord, line), EOS] for line in lines]

    def encode_words(self, words, is_target):
        return [each[:-1] for each in self.encode_sources(words)]

    def encode_pairs(self, pairs):
        return {}

    def decode(self, tokens, unknown=""):
        return "".join(chr(each) for each in tokens if each != EOS)


class WordForWord:
    def __init__(self, translate=translated):
        self.tokenizer, self.translate, self.seen = Characters(), translate, []
        self.pipeline = Pipeline(self)
        self.pipeline._sentences.aligner.align = lambda pairs: [aligned(*x) for x in pairs]

    def examples(self, texts, settings, scorer, seed):
        self.seen += texts
        self.settings = settings
        encode = self.tokenizer.encode_targets
        return [[Example(*encode([text, self.translate(text)]), [])] for text in texts]

    def render(self, line):
        return self.pipeline.render([line], DecodeSettings())[0]


def _means(word, other):
    return other in (word, GERMAN.get(word, "").lower()) or (word, other) == ("door", "pforte")


def aligned(source, target):
    ours, theirs = (list(WORD.finditer(each)) for each in (source, target))
    weights = [[_means(x[0].lower(), y[0].lower()) for x in ours] for y in theirs]
    places = (torch.tensor([x.span() for x in side]).view(-1, 2) for side in (ours, theirs))
    return Alignment(*places, torch.tensor(weights).float().view(len(theirs), len(ours)))

"""BLEU, chrF and significance, by sacreBLEU."""

from collections.abc import Sequence
from typing import Any, cast

from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.significance import PairedTest, Result

from adaptmt.data.locales import plain

# The usual 13a tokenizer splits at spaces, which these languages do not put between words.
TOKENIZERS = {"zh": "zh", "yue": "zh"} | dict.fromkeys(["ja", "th", "km", "lo", "my", "bo"], "char")


def tokenizer_for(language: str) -> str:
    return TOKENIZERS.get(plain(language), "13a")


def _bleu(language: str) -> BLEU:
    # `force` only silences a warning about references that look tokenised.
    return BLEU(tokenize=tokenizer_for(language), force=True)


def score(hypotheses: Sequence[str], references: Sequence[str], language: str) -> dict[str, Any]:
    bleu, chrf = _bleu(language), CHRF()
    return {
        "bleu": bleu.corpus_score(hypotheses, [references]).score,
        "chrf": chrf.corpus_score(hypotheses, [references]).score,
        "signature": str(bleu.get_signature()),
        "chrf_signature": str(chrf.get_signature()),
    }


def p_value(
    hypotheses: Sequence[str], baseline: Sequence[str], references: Sequence[str], language: str
) -> float:
    """Of the difference in BLEU, by paired bootstrap resampling."""
    systems = [("baseline", baseline), ("ours", hypotheses)]
    _, scores = PairedTest(systems, {"BLEU": _bleu(language)}, [references], "bs")()
    theirs, ours = cast(list[Result], scores["BLEU"])
    # sacreBLEU counts strictly larger differences, and so calls equal systems the most different.
    return 1.0 if ours.score == theirs.score else cast(float, ours.p_value)

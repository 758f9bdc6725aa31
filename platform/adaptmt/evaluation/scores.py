"""BLEU and chrF, by sacreBLEU."""

from collections.abc import Sequence
from typing import Any

from sacrebleu.metrics import BLEU, CHRF

from adaptmt.data.locales import plain

# The usual 13a tokenizer splits at spaces, which these languages do not put between words.
TOKENIZERS = {"zh": "zh", "yue": "zh"} | dict.fromkeys(["ja", "th", "km", "lo", "my", "bo"], "char")


def tokenizer_for(language: str) -> str:
    return TOKENIZERS.get(plain(language), "13a")


def score(hypotheses: Sequence[str], references: Sequence[str], language: str) -> dict[str, Any]:
    # `force` only silences a warning about references that look tokenised.
    bleu, chrf = BLEU(tokenize=tokenizer_for(language), force=True), CHRF()
    return {
        "bleu": bleu.corpus_score(hypotheses, [references]).score,
        "chrf": chrf.corpus_score(hypotheses, [references]).score,
        "signature": str(bleu.get_signature()),
        "chrf_signature": str(chrf.get_signature()),
    }

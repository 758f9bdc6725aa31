"""Metrics: sacreBLEU's, and the shares of terms, tags and numbers that a translation keeps."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from sacrebleu.metrics import BLEU, CHRF, TER
from sacrebleu.metrics.base import Metric

from adaptmt.data.locales import plain

MetricName = Literal["bleu", "chrf", "chrf++", "ter", "terms", "tags", "numbers"]

USUAL = "bleu", "chrf"  # every job has these
BY_REFERENCE = {"bleu": "BLEU", "chrf": "chrF", "chrf++": "chrF++", "ter": "TER"}
TITLES = BY_REFERENCE | {x: f"% of {x} kept" for x in ("terms", "tags", "numbers")}
# The usual 13a tokenizer splits at spaces, which these languages do not put between words.
TOKENIZERS = {"zh": "zh", "yue": "zh"} | dict.fromkeys(["ja", "th", "km", "lo", "my", "bo"], "char")


def tokenizer_for(language: str | None) -> str:
    return TOKENIZERS.get(plain(language or ""), "13a")


def metric_named(name: str, tokenizer: str) -> Metric:
    """TER too must be told about a script without spaces, or a sentence would be one word."""
    if name == "bleu":
        # `force` only silences a warning about references that look tokenised.
        return BLEU(tokenize=tokenizer, force=True)
    if name == "ter":
        return TER(normalized=tokenizer != "13a", asian_support=tokenizer != "13a")
    return CHRF(word_order=name.count("+"))


def signature_key(name: str) -> str:
    return "signature" if name == "bleu" else f"{name}_signature"


def score(
    hypotheses: Sequence[str],
    references: Sequence[str],
    language: str | None,
    names: Iterable[str] = USUAL,
    more_references: Sequence[Sequence[str]] = (),
) -> dict[str, Any]:
    """Return each metric's score, and then their signatures."""
    metrics = {name: metric_named(name, tokenizer_for(language)) for name in names}
    every = [references, *more_references]
    scores = {name: each.corpus_score(hypotheses, every).score for name, each in metrics.items()}
    return scores | {signature_key(k): str(x.get_signature()) for k, x in metrics.items()}


def share_kept(name: str, counts: Mapping[str, int], lines: int) -> float:
    """Return a percentage, which is 100 where there is nothing to keep."""
    kept, total = {
        "terms": (counts["terms_used"], counts["terms"]),
        "tags": (counts["spans_kept"], counts["spans"]),
        "numbers": (lines - counts["unmatched_number_lines"], lines),
    }[name]
    return 100 * kept / total if total else 100.0


def field_of(name: str) -> str:
    """Return the name of a metric in a row of results, where `terms` is a count."""
    return name if name in BY_REFERENCE else f"{name}_share"

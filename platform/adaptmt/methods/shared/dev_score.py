"""Translating dev in the course of a stage, for one that ends by a metric."""

import copy
from collections.abc import Sequence
from itertools import zip_longest
from statistics import fmean

from torch import distributed

from adaptmt.data.text import Corpus
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.decoding.translator import Translator
from adaptmt.evaluation.scores import score
from adaptmt.models.model import Model
from adaptmt.training.fsdp import rank_and_workers
from adaptmt.training.settings import TrainSettings

GREEDY = DecodeSettings(beam=1)


def dev_score(model: Model, dev: Sequence[Corpus], settings: TrainSettings) -> float:
    """Return the mean score of the model's own translations, with its weights as they are now."""
    metric, scores = str(settings.metric), []
    for src, tgt, pairs in dev:
        turned = copy.copy(model)
        turned.tokenizer = model.tokenizer.turned(src, tgt)
        found = _translated(Translator(turned, settings.precision), pairs.sources.lines)
        scores.append(score(found, pairs.targets.lines, tgt, [metric])[metric])
    return fmean(scores)


def _translated(translator: Translator, lines: Sequence[str]) -> list[str]:
    """The workers share the lines, and each gets all the translations."""
    rank, workers = rank_and_workers()
    shares = [translator.translate(lines[rank::workers], GREEDY)] * workers
    if workers > 1:
        distributed.all_gather_object(shares, shares[0])
    return [x for turn in zip_longest(*shares) for x in turn if x is not None]

"""Finding outputs that recite stored text which the input does not say.

The keys of a misaligned or loose pair hardly depend on its source, so they lie near the queries of
any input. A search that has begun such a target follows it at almost no cost. The model itself is
surprised by those tokens, and the input explains little of that surprise.
"""

from collections.abc import Mapping
from itertools import accumulate

from torch import Tensor

from adaptmt.retrieval.forcing import log_likelihoods
from adaptmt.retrieval.scorer import RetrievalScorer
from adaptmt.translation.rendering import Rendering

EMPTY_SOURCE = "."
USUAL_SURPRISE = 1.5  # nats a token
EXPLAINED = 0.35  # the share of the surprise under an empty source that a true source removes
MOST_EXCESS = 12.0  # nats over any run of tokens. A term that the model does not know has less


def hallucinated(scorer: RetrievalScorer, found: Mapping[str, Rendering]) -> set[str]:
    """Return the sources whose outputs have a run of tokens that they do not explain.

    A pass through the model costs two fifths of a search, so each test thins out the next.
    """
    translator = scorer.translator
    pieces = [
        (text, piece)
        for text, rendering in found.items()
        for segment in rendering.segments
        for piece in segment.pieces
        if any(datastore.holds_a_run_of(piece.target) for datastore, _ in scorer.datastores)
    ]
    forced = zip(pieces, log_likelihoods(translator, [x for _, x in pieces]), strict=True)
    suspects = [(*piece, own) for piece, own in forced if _exceeds(-own - USUAL_SURPRISE)]
    (empty,) = translator.tokenizer.encode_sources([EMPTY_SOURCE])
    alone = log_likelihoods(translator, [x._replace(source=empty) for _, x, _ in suspects])
    return {
        text
        for (text, _, own), other in zip(suspects, alone, strict=True)
        if _exceeds((1 - EXPLAINED) * other - own)
    }


def _exceeds(by_token: Tensor) -> bool:
    runs = accumulate(by_token.tolist(), lambda total, each: max(total, 0) + each)
    return max(runs, default=0) > MOST_EXCESS

"""Finding pairs whose target does not translate their source.

A true source makes its target far likelier than another pair's source does. This holds for loose
translations and unfamiliar domains too, where the likelihood alone would be low.
"""

from collections.abc import Sequence

import torch
from torch.nn import functional

from adaptmt.data.text import Pair
from adaptmt.decoding.translator import Translator
from adaptmt.models.batch import CACHED_TOKENS, Example, by_example

# The start of a pair is enough. The source's is longer, since word order differs.
SOURCE_TOKENS, TARGET_TOKENS = 48, 24
PLAINLY_ALIGNED = 2.5  # nats a token, which no unrelated source would give
MIN_GAIN = 0.25  # nats a token, over the other source


@torch.no_grad()
def are_aligned(pairs: Sequence[Pair], translator: Translator) -> list[bool]:
    """Tell for each pair whether the model finds its target in its source."""
    tokenizer = translator.tokenizer
    sources = tokenizer.encode_sources([source for source, _ in pairs])
    targets = tokenizer.encode_targets([target for _, target in pairs])
    examples = [
        tokenizer.example([*x[:-1][:SOURCE_TOKENS], x[-1]], y[:TARGET_TOKENS])
        for x, y in zip(sources, targets, strict=True)
    ]
    own = _losses(examples, translator)
    doubtful = [index for index, loss in enumerate(own) if loss > PLAINLY_ALIGNED]
    # Rows that have slipped by a few would meet their true sources in a near neighbour.
    crossed = [
        examples[index]._replace(source=examples[index - len(examples) // 2].source)
        for index in doubtful
    ]
    other = dict(zip(doubtful, _losses(crossed, translator), strict=True))
    return [other.get(index, torch.inf) - loss > MIN_GAIN for index, loss in enumerate(own)]


def _losses(examples: Sequence[Example], translator: Translator) -> list[float]:
    if not examples:
        return []
    device = translator.device
    states = torch.cat(translator.states(examples)).split(CACHED_TOKENS)
    targets = torch.tensor([x for each in examples for x in each.target]).split(CACHED_TOKENS)
    by_token = [
        functional.nll_loss(translator.log_probs(x.to(device)), y.to(device), reduction="none")
        for x, y in zip(states, targets, strict=True)
    ]
    return [float(each.mean()) for each in by_example(torch.cat(by_token).cpu(), examples)]

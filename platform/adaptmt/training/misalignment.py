"""Finding pairs whose target does not translate their source.

A true source makes its target far likelier than another pair's source does. This holds for loose
translations and unfamiliar domains too, where the likelihood alone would be low.
"""

from collections.abc import Sequence

import torch
from torch.nn import functional

from adaptmt.data.text import Pair
from adaptmt.decoding.translator import Translator
from adaptmt.models.batch import Example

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
        Example([*x[:-1][:SOURCE_TOKENS], x[-1]], y[:TARGET_TOKENS], tokenizer.start)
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
    device, found = translator.device, []
    for example, states in zip(examples, translator.states(examples), strict=True):
        log_probs = translator.log_probs(states.to(device))
        found.append(functional.nll_loss(log_probs, torch.tensor(example.target, device=device)))
    return list(map(float, found))

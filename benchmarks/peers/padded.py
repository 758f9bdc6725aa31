"""Examples as transformers takes them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from adaptmt.models.batch import Example, Tokens

IGNORED = -100


def padded(rows: Sequence[Tokens], value: int, device: Any) -> Tensor:
    return pad_sequence([torch.tensor(each) for each in rows], True, value).to(device)


def source_inputs(model: Any, sources: Sequence[Tokens]) -> dict[str, Tensor]:
    return {
        "input_ids": padded(sources, model.config.pad_token_id, model.device),
        "attention_mask": padded([[1] * len(each) for each in sources], 0, model.device),
    }


def forced_inputs(model: Any, examples: Sequence[Example]) -> tuple[dict[str, Any], Tensor]:
    """A forward pass's arguments, and the token that each of its positions should predict."""
    prefixes = [[*each.start, *each.target[:-1]] for each in examples]
    labels = [[IGNORED] * (len(each.start) - 1) + each.target for each in examples]
    inputs = source_inputs(model, [each.source for each in examples]) | {
        "decoder_input_ids": padded(prefixes, model.config.pad_token_id, model.device),
        "use_cache": False,
    }
    return inputs, padded(labels, IGNORED, model.device)


def final_states(model: Any, inputs: dict[str, Any]) -> Tensor:
    """[rows, length, model], without running the output layer."""
    encoded = model.get_encoder()(inputs["input_ids"], attention_mask=inputs["attention_mask"])
    return model.get_decoder()(
        input_ids=inputs["decoder_input_ids"],
        encoder_hidden_states=encoded.last_hidden_state,
        encoder_attention_mask=inputs["attention_mask"],
        use_cache=False,
    ).last_hidden_state

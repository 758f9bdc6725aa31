"""LoRA steps of a decoder-only model, with transformers and PEFT."""

from collections.abc import Sequence
from typing import Any

import peft
import torch

from adaptmt.decoding.precision import compute_dtype
from adaptmt.training.batches import Batches
from peers.padded import IGNORED, padded


def with_lora(pretrained: Any, rank: int, dtype: torch.dtype) -> Any:
    config = peft.LoraConfig(r=rank, lora_alpha=rank, target_modules="all-linear")
    return peft.get_peft_model(pretrained.to(dtype), config).train()


def train(model: Any, batches: Batches) -> list[float]:
    """It gets our batches, which are sorted by length. Returns each step's loss."""
    settings, device, losses = batches.settings, model.device, []
    dtype, trained = (
        compute_dtype(settings.precision, device),
        [x for x in model.parameters() if x.requires_grad],
    )
    optimizer = torch.optim.Adam(trained, betas=settings.adam_betas, fused=True)
    for step in range(settings.steps or 0):
        drawn, total = batches.draw(step), 0.0
        tokens = sum(len(example.target) for batch in drawn for example in batch)
        for batch in drawn:
            prompts = [[*each.prefix, *each.source, *each.start] for each in batch]
            rows = list(zip(prompts, (each.target for each in batch), strict=True))
            with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
                loss = model(**_inputs(rows, device), num_items_in_batch=tokens).loss
            loss.backward()
            total += loss.detach()
        torch.nn.utils.clip_grad_norm_(trained, settings.max_gradient_norm)
        optimizer.param_groups[0]["lr"] = settings.rate_at(step)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(float(total))
    return losses


def _inputs(rows: Sequence[tuple[list[int], list[int]]], device: torch.device) -> dict[str, Any]:
    return {
        "input_ids": padded([x + y for x, y in rows], 0, device),
        "attention_mask": padded([[1] * len(x + y) for x, y in rows], 0, device),
        "labels": padded([[IGNORED] * len(x) + y for x, y in rows], IGNORED, device),
        "use_cache": False,
    }

"""What the terminal says about stages: how they will train, and how they ended."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from adaptmt.methods.shared.stage import Stage
from adaptmt.training.settings import TrainSettings
from adaptmt.workflow.artifacts import ArtifactStore
from adaptmt.workflow.step import Step

MOST_LINES = 12


def describe_settings(steps: Iterable[Step]) -> Iterator[str]:
    """Yield a line for each set of resolved settings, with the first stage that has it."""
    labels = defaultdict[str, list[str]](list)
    for step in steps:
        if isinstance(step, Stage):
            labels[_described(step.train)].append(step.label)
    for settings, (first, *others) in list(labels.items())[:MOST_LINES]:
        yield f"{first}{f' and {len(others)} more' * bool(others)}: {settings}"


def describe_ending(summary: dict[str, Any]) -> str:
    """Return how a stage fared on dev, or nothing for any other step."""
    if "kept_step" not in summary:
        return ""
    kept = f"kept step {summary['kept_step']:,} of {summary['steps']:,}"
    changes = ["dev loss {dev_before:.3f} to {dev_after:.3f}"]
    changes += ["dev score {score_before:.1f} to {score_after:.1f}"] * ("score_after" in summary)
    return ", ".join(["", kept, *changes]).format_map(summary)


def stages_that_learnt_nothing(steps: Iterable[Step], store: ArtifactStore) -> list[str]:
    return [x.label for x in steps if x.trains and store.summary(x).get("kept_step") == 0]


def _described(train: TrainSettings) -> str:
    judged = f"dev {train.metric}" if train.metric else "dev"
    length = f"{train.epochs:g} epochs" if train.epochs else f"until {judged} stops gaining"
    dropout = "the model's dropout" if train.dropout is None else f"dropout {train.dropout:g}"
    return (
        f"{f'{train.steps:,} steps' if train.steps else length}, learning rate "
        f"{train.learning_rate:g}, warm-up {train.warmup_steps:,}, {train.batches_per_step} x "
        f"{train.batch_tokens:,} tokens, {dropout}, label smoothing {train.label_smoothing:g}"
    ) + f", LoRA of rank {train.lora_rank}" * bool(train.lora_rank)

"""Fine-tuning with transformers' `Seq2SeqTrainer`, grouped by length."""

import tempfile
from collections.abc import Sequence

import torch
import transformers

from adaptmt.decoding.precision import compute_dtype
from adaptmt.models.batch import Example
from adaptmt.models.model import Model
from adaptmt.training.settings import TrainSettings


def fine_tune(
    model: Model, examples: Sequence[Example], settings: TrainSettings, sentences: int
) -> int:
    """With `sentences` in a batch. Returns the target tokens that it trained on."""
    for module in model.pretrained.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = settings.dropout or 0.0
        elif isinstance(getattr(module, "dropout", None), float):
            module.dropout = settings.dropout or 0.0
    rows = [{"input_ids": x.source, "labels": x.start[1:] + x.target} for x in examples]
    tokens = []

    class Counting(transformers.Seq2SeqTrainer):
        def training_step(self, model, inputs, *rest):  # type: ignore[no-untyped-def]
            tokens.append(int((inputs["labels"] >= 0).sum()))
            return super().training_step(model, inputs, *rest)

    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.Seq2SeqTrainingArguments(
            folder,
            max_steps=settings.steps,
            per_device_train_batch_size=sentences,
            gradient_accumulation_steps=settings.batches_per_step,
            train_sampling_strategy="group_by_length",
            learning_rate=settings.learning_rate,
            lr_scheduler_type="inverse_sqrt",
            warmup_steps=settings.warmup_steps,
            adam_beta2=settings.adam_betas[1],
            label_smoothing_factor=settings.label_smoothing,
            optim="adamw_torch_fused",
            bf16=compute_dtype(settings.precision, torch.device("cpu")) == torch.bfloat16,
            use_cpu=True,
            save_strategy="no",
            logging_strategy="no",
            report_to=[],
            disable_tqdm=True,
        )
        collator = transformers.DataCollatorForSeq2Seq(model.tokenizer.pretrained, model.pretrained)
        trainer = Counting(model.pretrained, arguments, collator, rows)
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
    return sum(tokens)

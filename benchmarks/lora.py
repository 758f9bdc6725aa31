"""LoRA steps beside full fine-tuning, and for a decoder-only model beside PEFT."""

from pathlib import Path

import typer

from adaptmt.data.domain import Domain
from adaptmt.decoding.precision import compute_dtype, default_device
from adaptmt.models.model import Model
from adaptmt.models.source import ModelSource
from adaptmt.models.tokenizer import Tokenizer
from adaptmt.storage.location import Location
from adaptmt.training import loop, memory
from adaptmt.training.batches import Batches
from adaptmt.training.settings import TrainSettings
from adaptmt.training.student import Student
from harness import Side, Tally, compare
from peers import peft_lora


class Steps:
    def __init__(
        self, model: str, domain: Domain, settings: TrainSettings, way: str, rank: int
    ) -> None:
        self._model = Model(
            ModelSource.find(model), domain.src, domain.tgt, rank if way == "lora" else None
        )
        self._batches = Batches(self._model.tokenizer.examples(domain.train), settings, 0)
        self._peft, device = None, default_device()
        if way == "peft":
            dtype = compute_dtype(settings.precision, device)
            self._peft = peft_lora.with_lora(self._model.pretrained.to(device), rank, dtype)
        else:
            memory.place(self._model.network, settings, device)

    def train(self) -> None:
        if self._peft:
            peft_lora.train(self._peft, self._batches)
        else:
            objective = Student(self._model, self._batches).fine_tuning()
            nowhere = Location(Path("no checkpoint"))
            loop.train(self._model.network, objective, self._batches.settings, 0, nowhere)


def main(
    data: Path,
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct",
    src: str = "de",
    tgt: str = "en",
    rank: int = 16,
    steps: int = 10,
    batch_tokens: int = 300,
) -> None:
    """Take the same steps on the domain in DATA in each way."""
    settings = TrainSettings(
        steps=steps, batch_tokens=batch_tokens, dropout=0.0, label_smoothing=0.0
    )
    ways = {"full": "adaptmt, all the weights", "lora": "adaptmt, LoRA"}
    if Tokenizer(ModelSource.find(model), src, tgt).prompt:
        ways = {"peft": "transformers with PEFT"} | ways
    tallies = [Tally(name) for name in ways.values()]
    for way, tally in zip(ways, tallies, strict=True):
        with Side(Steps, model, Domain(data, src, tgt), settings, way, rank) as side:
            side.call(tally, "train")
    compare(f"Training {model}", steps, "steps", tallies)


if __name__ == "__main__":
    typer.run(main)

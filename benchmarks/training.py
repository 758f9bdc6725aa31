"""Training steps: fine-tuning beside `Seq2SeqTrainer`, and SCD beside its paper's recipe.

The last domain is the new one. Dev pairs stand for a teacher's translations of the old ones.
"""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import typer

from adaptmt.data.domain import Domain
from adaptmt.decoding.precision import default_device, in_floats
from adaptmt.decoding.translator import Translator
from adaptmt.methods import scd, scd_plus
from adaptmt.models.model import Model
from adaptmt.models.source import ModelSource
from adaptmt.storage.location import Location
from adaptmt.training import loop
from adaptmt.training.batches import Batches
from adaptmt.training.buffer import DistillationBuffer
from adaptmt.training.example_files import ExampleFile
from adaptmt.training.settings import TrainSettings
from adaptmt.training.student import Student
from adaptmt.training.teacher_cache import TeacherCache
from domains import domains_in
from harness import Side, Tally, compare, medians
from peers import trainer
from peers.recipe import Recipe

OLD_PAIRS = 40  # of each domain
SCD = scd.ScdSettings(beta=0.5)  # with the contrastive term, as in the recipe
WAYS = "Seq2SeqTrainer", "fine-tuning", "the paper's recipe", "scd", "scd-plus"


class Learner:
    """One way to train. Teachers run beforehand, except in the recipe."""

    def __init__(
        self, way: str, model: str, domains: Sequence[Domain], settings: TrainSettings
    ) -> None:
        (*old, new), self._way, self._settings = domains, way, settings
        self._model = Model(source := ModelSource.find(model), new.src, new.tgt)
        self._new = self._model.tokenizer.examples(new.train)
        self._old = [self._model.tokenizer.examples(each.dev.head(OLD_PAIRS)) for each in old]
        self._scratch = tempfile.TemporaryDirectory()
        student = Student(self._model, Batches(self._new, settings, 0))
        steps = map(student.batches.draw, range(settings.steps))
        self._seen = [example for step in steps for batch in step for example in batch]
        self._objective = student.fine_tuning()
        if way == "the paper's recipe":
            rival = Model(source, new.src, new.tgt).pretrained
            self._recipe = Recipe(self._model.pretrained, rival, settings)
        elif way == "scd":
            self._objective = scd.objective(student, self._taught(new), SCD)
        elif way == "scd-plus":
            self._objective = scd_plus.objective(
                student, self._taught(new), scd_plus.ScdPlusSettings()
            )

    def train(self) -> float:
        """Return the factor that scales its time to the others' number of tokens."""
        settings = self._settings
        if self._way == "Seq2SeqTrainer":  # it counts sentences, and we tokens
            size = round(len(self._seen) / settings.steps / settings.batches_per_step)
            theirs = trainer.fine_tune(self._model, self._new, settings, size)
            return sum(len(each.target) for each in self._seen) / theirs
        if self._way == "the paper's recipe":
            self._recipe.train(self._new, self._old, SCD.replay_ratio / len(self._old))
        else:
            nowhere = Location(Path(self._scratch.name, "checkpoint"))
            loop.train(self._model.network, self._objective, settings, 0, nowhere)
        return 1.0

    def _taught(self, new: Domain) -> list[list[ExampleFile]]:
        teacher = Translator(self._model, in_floats("auto", default_device()))
        paths = [Path(self._scratch.name, str(number)) for number in range(len(self._old))]
        for examples, path in zip(self._old, paths, strict=True):
            if self._way == "scd":
                TeacherCache.prepare(examples, teacher, teacher, "mean").save(path)
            else:
                DistillationBuffer.prepare(examples, teacher).save(path)
        return [[ExampleFile(Location(each), new.src, new.tgt)] for each in paths]


def main(
    data: Path,
    model: str = "google-t5/t5-small",
    src: str = "en",
    tgt: str = "de",
    steps: int = 30,
    new: str | None = None,
    runs: int = 1,
) -> None:
    """Train on the domain NEW in DATA, with all the others as the old ones."""
    domains = sorted(domains_in(data, src, tgt), key=lambda each: each.name == new)
    settings = TrainSettings(steps=steps, warmup_steps=max(1, steps // 5), dropout=0.0)

    def timed(way: str, side: Side) -> Tally:
        factor = side.call(tally := Tally(way), "train")
        tally.seconds *= factor
        return tally

    with ExitStack() as stack:
        sides = {x: stack.enter_context(Side(Learner, x, model, domains, settings)) for x in WAYS}
        found = medians([[timed(*each) for each in sides.items()] for _ in range(runs)])
    theirs, tuning, recipe, *ours = found
    compare("Fine-tuning", steps, "steps", [theirs, tuning])
    compare(f"Stage {len(domains)}, at equal old-domain tokens", steps, "steps", [recipe, ours[0]])
    compare("The cost of not forgetting", steps, "steps", [tuning, *ours])


if __name__ == "__main__":
    typer.run(main)

"""What a job that `continues` starts from: a system of a finished job, or a model folder."""

from adaptmt.errors import require
from adaptmt.methods.shared.domains import Order
from adaptmt.models.source import holds_a_model
from adaptmt.runs.job import Job
from adaptmt.runs.manifest import Manifest
from adaptmt.runs.records import SystemRecord
from adaptmt.storage.location import Location
from adaptmt.training.example_files import ExampleFile
from adaptmt.workflow.artifacts import require_sound_artifact


class EarlierJob:
    """Of an output's jobs, it is the newest that has learnt the `known` domains, or any."""

    def __init__(self, job: Job, folder: Location) -> None:
        self.folder, self._systems = folder, list[SystemRecord]()
        self.languages: dict[str, list[str]] = {}  # of the known domains, if a job recorded them
        self.checksums: set[str] = set()  # of the training files that it has learnt
        self.known: Order = tuple(job.known or ())
        if holds_a_model(folder):
            advice = "List the domains it has learnt in `known`."
            require(bool(self.known), f"{folder} is a model. {advice}")
            return
        jobs = Manifest.open(folder).finished
        require(bool(jobs), f"{folder} is no model, and holds no finished job.")
        require(
            folder.resolve() != job.output.resolve(),
            f"{folder} is the output to continue. Keep its results, and choose another `output`.",
        )
        trained = [found for each in jobs if (found := [x for x in each.systems if x.learnt])]
        require(bool(trained), f"{folder} has no trained model.")
        systems = next((x for x in trained if self.known in [y.learnt for y in x]), trained[0])
        learnt = list(dict.fromkeys(each.learnt for each in systems))
        longest = [order for order in learnt if len(order) == max(map(len, learnt))]
        require(
            self.known in learnt if self.known else len(longest) == 1,
            f"{folder}: set `known` to an order that it learnt, such as "
            f"{' or '.join(f'[{",".join(order)}]' for order in longest[:3])}.",
        )
        self.known = self.known or longest[0]
        self._systems = [each for each in systems if each.learnt == self.known]
        record = next(each for each in jobs if any(x is systems[0] for x in each.systems))
        self.checksums = set(record.learnt_files or record.data.values())
        recorded = self._systems[0].languages
        self.languages = {name: recorded[name] for name in self.known if name in recorded}

    def start(self, title: str, kind: str, seed: int) -> tuple[str, dict[str, ExampleFile]]:
        """Return the model and the buffers of the same method and seed, or else the only ones."""
        if not (systems := self._systems):
            return str(self.folder), {}
        for key, wanted in (("method", title), ("method", kind), ("seed", seed)):
            systems = [each for each in systems if getattr(each, key) == wanted] or systems
        models = {each.model_in(self.folder): each.method for each in systems}
        require(
            len(models) == 1,
            f"{self.folder} has no model of {title} with seed {seed}, and several others. Set "
            f"`known` to [{','.join(self.known)}], and `continues` to one of: "
            + ", ".join(f"{model} ({method})" for model, method in models.items()),
        )
        for artifact in systems[0].artifacts_in(self.folder):
            require_sound_artifact(artifact)
        buffers = systems[0].memories.items()
        files = {k: ExampleFile(self.folder / x["path"], x["src"], x["tgt"]) for k, x in buffers}
        return next(iter(models)), files

"""A user's own method: a Python file with a function `objective`, and maybe a class `Settings`.

Its text names its stages and travels with their tasks, so the nodes need no copy of the file.
"""

import dataclasses
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from importlib.metadata import entry_points
from importlib.util import decode_source, find_spec
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

from pydantic import TypeAdapter, ValidationError

from adaptmt.data.user_file import UserFile
from adaptmt.errors import AdaptmtError, require
from adaptmt.methods.shared.stage import Stage
from adaptmt.methods.shared.stage_training import MakeObjective, examples_of
from adaptmt.methods.shared.training import Position, Samples, SequentialMethod
from adaptmt.training.student import Student
from adaptmt.training.terms import Objective
from adaptmt.workflow.artifacts import ArtifactStore
from adaptmt.workflow.step import digest

ENTRY_POINTS = "adaptmt.methods"


@dataclass(frozen=True)
class Code:
    text: str = field(repr=False)
    path: Path

    @property
    def digest(self) -> str:
        return digest(self.text)

    @property
    def module(self) -> ModuleType:
        if (name := f"adaptmt_method_{digest([self.text, str(self.path)])}") not in sys.modules:
            # Dataclasses look their module up while it is still running.
            module = sys.modules[name] = ModuleType(name)
            try:
                with self.blamed():
                    exec(compile(self.text, self.path, "exec"), vars(module))
            except AdaptmtError:
                del sys.modules[name]
                raise
        return sys.modules[name]

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Turn an error into one that names the file's line."""
        try:
            yield
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [each.lineno for each in frames if each.filename == str(self.path)]
            line = lines[-1] if lines else getattr(error, "lineno", None)
            place = f"{self.path}, line {line}" if line else self.path
            raise AdaptmtError(f"{place}: {type(error).__name__}: {error}") from None


class CustomMethod(SequentialMethod):
    uses_dev = False
    code: ClassVar[Code]

    @classmethod
    def setting_names(cls) -> list[str]:
        kind = getattr(cls.code.module, "Settings", None)
        return [each.name for each in dataclasses.fields(kind)] if kind else []

    @classmethod
    def settings(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return a value for each of its keys, from a job's `custom` section or the defaults."""
        if not (keys := cls.setting_names()):
            return {}
        adapter = TypeAdapter(cls.code.module.Settings)
        try:
            found = adapter.validate_python({key: given[key] for key in keys if key in given})
        except ValidationError as error:
            first = error.errors()[0]
            key = ".".join(["custom", *map(str, first["loc"])])
            raise AdaptmtError(f"{key}, of {cls.code.path}: {first['msg']}") from None
        return adapter.dump_python(found, mode="json")

    def own_stage(self, at: Position) -> Stage:
        settings = self.settings(self.job.custom)
        size = settings.get("old_pairs")
        old = {name: self.sample(name, "train", size) for name in at.old} if size else {}
        own = {"code": self.code, "settings": settings, "kept": tuple(old.values())}
        # A rule for the weights may not be ready for sharded ones.
        train = dataclasses.replace(self.job.train, fsdp=bool(self.job.train.fsdp))
        return self.next_stage(CustomStage, at, train=train, old_pairs=old, **own)


@dataclass(frozen=True, eq=False, kw_only=True)
class CustomStage(Stage):
    method = "custom"

    code: Code
    settings: dict[str, Any]
    kept: Samples

    def objective(self, store: ArtifactStore) -> MakeObjective:
        kept = self.cleaned_samples(self.kept, store)
        return partial(_objective, code=self.code, settings=self.settings, kept=kept)


def _objective(student: Student, code: Code, settings: dict[str, Any], kept: Samples) -> Objective:
    module, old = code.module, [examples_of(each, student.model.tokenizer) for each in kept]
    with code.blamed():
        own = TypeAdapter(module.Settings).validate_python(settings) if settings else None
        found = module.objective(student, own, old)
    require(isinstance(found, Objective), f"{code.path}: `objective` must return an Objective.")
    terms = [code.blamed()(each) for each in found.terms]
    return dataclasses.replace(found, terms=terms, after_step=code.blamed()(found.after_step))


@cache
def installed() -> dict[str, str]:
    """Return the module of each method that a package offers, by the method's name."""
    return {each.name: each.module for each in entry_points(group=ENTRY_POINTS)}


def custom_method(written: str) -> type[CustomMethod]:
    """Load a method by its file, or by the name of its entry point."""
    if written.endswith(".py"):
        name, path = Path(written).stem, Path(written).expanduser().absolute()
    else:
        spec = find_spec(installed()[written])
        require(bool(spec and spec.origin), f"the module of the method {written} is not installed.")
        name, path = written, Path(str(spec and spec.origin))
    with UserFile(path).open() as file:
        return _method(name, Code(decode_source(file.read()), path))


def _method(name: str, code: Code) -> type[CustomMethod]:
    module = code.module
    require(
        callable(getattr(module, "objective", None)),
        f"{code.path} defines no function objective(student, settings, old).",
    )
    require(
        not hasattr(module, "Settings") or dataclasses.is_dataclass(module.Settings),
        f"{code.path}: `Settings` must be a dataclass.",
    )
    return type(name, (CustomMethod,), {"name": name, "code": code})

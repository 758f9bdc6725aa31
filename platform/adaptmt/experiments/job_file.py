"""Reading a job file and its KEY=VALUE overrides, with errors that say where to look."""

import dataclasses
import difflib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML, YAMLError

from adaptmt.corpus.lines import open_input
from adaptmt.errors import AdaptmtError, require
from adaptmt.experiments.job import Job

# A path or a name is taken as typed: as YAML, `007` would become 7 and `a #b` would become `a`.
TEXT_KEYS = ("model", "src", "tgt", "data", "output")


def load_job(path: Path, overrides: Sequence[str] = ()) -> Job:
    with open_input(path) as file:
        written = _parse(file.read(), str(path))
    require(isinstance(written, dict), f"{path}: a job file holds `key: value` lines.")
    values, places = {}, {}
    for key, value, line in _leaves(written):
        values[key], places[key] = value, f"{path}, line {line}"
    for override in overrides:
        key, equals, text = override.partition("=")
        require(bool(key and equals), f"{override!r} is not KEY=VALUE, such as train.steps=100.")
        value = text if key in TEXT_KEYS else _parse(text, override)
        for leaf, each, _ in _leaves({key: value}):
            values[leaf], places[leaf] = each, override

    known, nested = job_keys(), dict[str, Any]()
    for key, value in values.items():
        if value is None and any(each.startswith(f"{key}.") for each in known):
            continue  # a section whose lines are all commented out
        require(key in known, f"{places[key]}: unknown key {key!r}. {_suggestion(key, known)}")
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    try:
        return Job.model_validate(nested)
    except ValidationError as error:
        raise AdaptmtError(_explain(error.errors()[0], places, path)) from None


def job_keys() -> list[str]:
    keys = []
    for name, field in Job.model_fields.items():
        if dataclasses.is_dataclass(field.default):
            keys += [f"{name}.{f.name.rstrip('_')}" for f in dataclasses.fields(field.default)]
        else:
            keys.append(name)
    return keys


def flat_settings(job: Job) -> dict[str, Any]:
    """Every key of the job with its value."""
    return {key: value for key, value, _ in _leaves(job.model_dump(mode="json", by_alias=True))}


def _parse(text: str | bytes, name: str) -> Any:
    try:
        return YAML().load(text)  # YAML 1.2, in which Norwegian `no` is no boolean
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark and isinstance(text, bytes) else ""
        cause = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise AdaptmtError(f"{name}{line}: not valid YAML: {cause}") from None


def _leaves(mapping: Any, prefix: str = "") -> list[tuple[str, Any, int]]:
    """Dotted keys, with their values and lines."""
    lines = getattr(getattr(mapping, "lc", None), "data", None) or {}
    found = []
    for key, value in mapping.items():
        if isinstance(value, dict):
            found += _leaves(value, f"{prefix}{key}.")
        else:
            found.append((f"{prefix}{key}", value, lines.get(key, [0])[0] + 1))
    return found


def _suggestion(key: str, known: list[str]) -> str:
    inside = [each for each in known if each.startswith(f"{key}.")]
    misplaced = [each for each in known if each.split(".")[-1] == key.split(".")[-1]]
    close = inside or misplaced or difflib.get_close_matches(key, known, 1)
    if close:
        return f"Did you mean {' or '.join(map(repr, close))}?"
    return f"The keys are: {', '.join(known)}."


def _explain(problem: Any, places: dict[str, str], path: Path) -> str:
    names = [each for each in problem["loc"] if isinstance(each, str)]
    cause = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "missing" and len(names) == 1:
        return f"{path}: the key {names[0]!r} is required."
    # A section's own checks begin their message with the key at fault.
    for key in (".".join(names[:2]), ".".join([*names[:1], cause.split()[0]]), *names[:1]):
        if key in places:
            if problem["type"] == "value_error":
                return f"{places[key]}: {cause}."
            if key == "orders":
                cause = "should be lists such as [[it,law],[law,it]], a number, or all"
            elif problem["type"] == "list_type":
                cause = f"should be a list, such as {key}=[{problem['input']}]"
            return f"{places[key]}: {key} cannot be {problem['input']!r}: {cause}."
    return f"{path}: {cause}."

"""Reading a job file and its KEY=VALUE overrides, with errors that say where to look."""

import dataclasses
import difflib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, get_type_hints

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML, YAMLError

from adaptmt.data.user_file import UserFile
from adaptmt.errors import AdaptmtError, require
from adaptmt.methods.custom import CustomMethod
from adaptmt.methods.registry import METHODS, SECTIONS
from adaptmt.runs.job import Job
from adaptmt.storage.files import atomic
from adaptmt.storage.location import Location, locate
from adaptmt.storage.secrets import without_credentials

# A path or a name is taken as typed: as YAML, `007` would become 7 and `a #b` would become `a`.
TEXT_KEYS = ("model", "src", "tgt", "data", "general", "glossary", "continues", "output", "prompt")
# These map the user's own names, which may hold dots, to values.
MAPPING_KEYS = ("languages", "variants")
BY_DOMAIN_KEYS = ("encoding", "knn.tau")  # these take one value, or a mapping
LENGTH_KEYS = ("train.steps", "train.epochs")
CUSTOM = "custom"  # the section whose keys a user's own methods define
WHOLE_JOB_SECTIONS = ("eval", "resources")


class Setting(NamedTuple):
    value: Any
    place: str  # the file and line, or the override


JobFile = dict[str, Setting]  # by dotted key


def load_job(path: Path | Location, overrides: Sequence[str] = ()) -> Job:
    job = job_from(entries := overridden(read_entries(path), overrides), path)
    methods = [each.method for _, each in job.by_method()]
    known = [
        f"{CUSTOM}.{key}"
        for x in methods
        if issubclass(x, CustomMethod)
        for key in x.setting_names()
    ]
    for key, entry in entries.items():
        if known and key.startswith(f"{CUSTOM}.") and key not in known:
            raise AdaptmtError(f"{entry.place}: unknown key {key!r}. {_suggestion(key, known)}")
    return job


def read_entries(path: Path | Location) -> JobFile:
    with UserFile(locate(path).fetch()).open() as file:
        written = _parse(file.read(), str(path))
    require(isinstance(written, dict), f"{path}: such a file holds `key: value` lines.")
    return {key: Setting(value, f"{path}, line {line}") for key, value, line in _leaves(written)}


def write_job(path: Path, settings: Mapping[str, Any], comment: str) -> None:
    """Write dotted keys and their values as a job file."""
    with atomic(path) as draft, draft.open("w", encoding="utf-8") as file:
        file.write(f"# {comment}\n")
        YAML().dump(_nested(plain(settings)), file)


def plain(value: Any) -> Any:
    """Return a value without the comments and styles that the parser keeps."""
    return json.loads(json.dumps(value, default=str))


def as_overrides(values: Mapping[str, Any]) -> list[str]:
    """Write Python's values as the command line has them."""
    return [
        f"{key}={value or '' if key in TEXT_KEYS else json.dumps(value, default=os.fspath)}"
        for key, value in values.items()
    ]


def overridden(entries: JobFile, overrides: Sequence[str]) -> JobFile:
    for override in overrides:
        key, equals, text = override.partition("=")
        require(bool(key and equals), f"{override!r} is not KEY=VALUE, such as train.steps=100.")
        value = (text or None) if key in TEXT_KEYS else _parse(text, override)
        entries = with_value(entries, key, Setting(value, without_credentials(override)))
    return entries


def with_value(entries: JobFile, key: str, entry: Setting) -> JobFile:
    if key in MAPPING_KEYS:
        entries = {k: each for k, each in entries.items() if k.partition(".")[0] != key}
    leaves = _leaves({key: entry.value})
    return _changed(entries, {leaf: Setting(x, entry.place) for leaf, x, _ in leaves})


def _changed(entries: JobFile, changes: JobFile) -> JobFile:
    """A stage's length in steps replaces one in epochs, and the other way round."""
    if any(key in changes and changes[key].value is not None for key in LENGTH_KEYS):
        entries = {key: each for key, each in entries.items() if key not in LENGTH_KEYS}
    return entries | changes


def only_method(entries: JobFile, name: Setting) -> JobFile:
    """Return the job with one of its methods, or with a variant's settings as its own."""
    shared = {k: x for k, x in entries.items() if k.partition(".")[0] != "variants"}
    shared.pop("eval.baseline", None)
    if (key := f"variants.{name.value}") in entries:
        return _changed(shared, _changes(key, entries[key]))
    return shared | {"methods": Setting([name.value], name.place)}


def job_from(entries: JobFile, path: object) -> Job:
    shared = {key: each for key, each in entries.items() if not key.startswith("variants.")}
    job = _validate(shared, path)
    variants = {
        key.removeprefix("variants."): _validate(_changed(shared, _changes(key, each)), path)
        for key, each in entries.items()
        if key not in shared
    }
    job = job.model_copy(update={"variants": variants})
    require(len(set(job.titles)) == len(job.titles), f"{path}: a variant has a method's name.")
    return job


def job_keys() -> list[str]:
    keys = []
    for name, field in sorted(Job.model_fields.items(), key=lambda each: each[0] in SECTIONS):
        if dataclasses.is_dataclass(field.default) and not isinstance(field.default, Location):
            keys += [f"{name}.{f.name.rstrip('_')}" for f in dataclasses.fields(field.default)]
        else:
            keys.append(name)
    return keys


def is_whole_number(key: str) -> bool:
    kind: Any = Job
    for name in key.split("."):
        kind = get_type_hints(kind).get(name) if isinstance(kind, type) else None
    return kind in (int, int | None)


def flat_settings(job: Job) -> dict[str, Any]:
    """Return every key of the job with its value. Variants are only named."""
    values = job.model_dump(mode="json", by_alias=True, exclude=set(MAPPING_KEYS))
    mappings = {"languages": job.languages, "variants": list(job.variants)}
    return {key: value for key, value, _ in _leaves(values)} | mappings


def variant_settings(job: Job) -> dict[str, dict[str, Any]]:
    """Return each variant as a job file has it: its method, and the keys that it changes."""
    shared = flat_settings(job)
    return {
        name: {"method": each.methods[0]}
        | {k: x for k, x in flat_settings(each).items() if "." in k and x != shared.get(k)}
        for name, each in job.variants.items()
    }


def _validate(entries: JobFile, path: object) -> Job:
    known, values = job_keys(), dict[str, Any]()
    for key, (value, place) in entries.items():
        if value is None and (
            key in (*MAPPING_KEYS, CUSTOM) or any(x.startswith(f"{key}.") for x in known)
        ):
            continue  # a section whose lines are all commented out
        require_known(key, known, place)
        values[key] = value
    return validated(Job, values, entries, path)


def require_known(key: str, known: list[str], place: str) -> None:
    if key not in known and key.partition(".")[0] not in (*MAPPING_KEYS, CUSTOM):
        raise AdaptmtError(f"{place}: unknown key {key!r}. {_suggestion(key, known)}")


def validated[Model: BaseModel](
    model: type[Model], values: dict[str, Any], entries: JobFile, path: object
) -> Model:
    try:
        return model.model_validate(_nested(values))
    except ValidationError as error:
        places = {key.partition(".")[0]: x.place for key, x in entries.items() if "." in key}
        places |= {key: each.place for key, each in entries.items()}
        raise AdaptmtError(_explain(error.errors()[0], places, path)) from None


def _nested(values: dict[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in values.items():
        section, dot, name = key.partition(".")
        if dot:
            nested[section] = (nested.get(section) or {}) | {name: value}
        elif value is not None or key not in nested:
            nested[key] = value
    return nested


def _changes(key: str, variant: Setting) -> JobFile:
    """Return what a variant sets, as entries of a job with that one method."""
    name, (settings, place) = key.removeprefix("variants."), variant
    require(name not in METHODS, f"{place}: {name!r} is a method. Rename the variant.")
    require(
        isinstance(settings, dict) and "method" in settings,
        f"{place}: a variant is a method with its settings, such as {{method: scd, scd.beta: 0}}.",
    )
    changes = {leaf: Setting(value, place) for leaf, value, _ in _leaves(settings)}
    methods = Setting([changes.pop("method", variant).value], place)
    for leaf in set(changes) & set(job_keys()):
        own = "." in leaf and leaf.partition(".")[0] not in WHOLE_JOB_SECTIONS
        require(own, f"{place}: {leaf} holds for the whole job, so a variant cannot set it.")
    return changes | {"methods": methods}


def _parse(text: str | bytes, name: str) -> Any:
    try:
        return YAML().load(text)  # YAML 1.2, in which Norwegian `no` is no boolean
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark and isinstance(text, bytes) else ""
        cause = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise AdaptmtError(f"{name}{line}: not valid YAML: {cause}") from None


def _leaves(mapping: Any, prefix: str = "") -> list[tuple[str, Any, int]]:
    """Return the dotted keys, with their values and lines."""
    lines = getattr(getattr(mapping, "lc", None), "data", None) or {}
    found = []
    for key, value in mapping.items():
        section, dot, _ = f"{prefix}{key}".partition(".")
        is_whole = (dot and section in MAPPING_KEYS) or f"{prefix}{key}" in BY_DOMAIN_KEYS
        if isinstance(value, dict) and not is_whole:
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


def _explain(problem: Any, places: dict[str, str], path: object) -> str:
    names = [each for each in problem["loc"] if isinstance(each, str)]
    cause = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "missing" and len(names) == 1:
        return f"{path}: the key {names[0]!r} is required."
    # A section's own checks begin their message with the key at fault.
    for key in (".".join([*names, cause.split()[0]][:2]), *names[:1]):
        if key in places:
            if problem["type"] == "value_error":
                return f"{places[key]}: {cause}."
            if key == "orders":
                cause = "should be lists such as [[it,law],[law,it]], a number, or all"
            elif problem["type"] == "list_type":
                cause = f"should be a list, such as {key}=[{problem['input']}]"
            return f"{places[key]}: {key} cannot be {problem['input']!r}: {cause}."
    return f"{path}: {cause}."

"""What a colleague needs a year later in order to repeat a job, and what differs between two."""

import platform
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from adaptmt.data.remote import fetched_data
from adaptmt.runs.job_file import flat_settings, variant_settings
from adaptmt.runs.plan import Plan
from adaptmt.runs.records import JobRecord
from adaptmt.storage.checksums import checksum
from adaptmt.storage.node_cache import shown
from adaptmt.storage.paths import exists

LIBRARIES = (
    *("adaptmt", "torch", "transformers", "tokenizers", "sentencepiece", "sentencex", "numpy"),
    *("sacrebleu", "faiss-cpu", "faiss-gpu", "ray", "mlflow"),
)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def new_record(name: str, plan: Plan) -> JobRecord:
    files = dict.fromkeys(path for each in plan.domains.everything for path in each.files.paths)
    files |= {fetched_data(plan.job.glossary): None} if plan.job.glossary else {}
    checksums, domains = {path: checksum(path) for path in files}, plan.domains
    # Without a record, the known domains' files are taken to be those that were learnt.
    learnt = domains.flat(domains.new if domains.learnt_files else domains.by_name)
    learnt_files = {checksums[path] for each in learnt for path in each.files.training_paths}
    return JobRecord(
        id=f"{name}-{plan.key[:8]}",
        key=plan.key,
        started=now(),
        settings=_resolved_settings(plan),
        models={each.found.name: each.name for each in plan.models.values()},
        data={shown(path.absolute()): each for path, each in checksums.items()},
        learnt_files=sorted(learnt_files | domains.learnt_files),
        software={"commit": _commit(), "python": platform.python_version()} | dict(_versions()),
    )


def changes(old: JobRecord, new: JobRecord) -> Iterator[str]:
    """Describe each difference that can make a job redo the work of an earlier one."""
    if not old.settings:
        yield "it is from an earlier release, whose steps have other names"
        return
    for key, value in new.settings.items():
        if value != old.settings.get(key) and not key.startswith(("output", "resources")):
            yield f"{key} was {old.settings.get(key)}, and is {value}"
    for before, after in ((old.models, new.models), (old.data, new.data)):
        yield from (f"{k} has changed" for k, x in after.items() if before.get(k, x) != x)
    if old.settings["data"] == new.settings["data"]:
        yield from (f"{path} is new" for path in new.data if path not in old.data)
        yield from (f"{path} is left out" for path in old.data if path not in new.data)
    if (version := old.software.get("adaptmt")) != new.software.get("adaptmt"):
        yield f"it ran with adaptmt {version}"


def _resolved_settings(plan: Plan) -> dict[str, Any]:
    """Spell out every default, with absolute paths and pinned models, to run from any folder."""
    job = plan.job
    places = {x: getattr(job, x) for x in ("data", "general", "glossary", "continues", "output")}
    return (
        flat_settings(job)
        | {key: str(x if x.is_remote else x.path.absolute()) for key, x in places.items() if x}
        | {key: each.found.pinned_name for key, each in plan.models.items()}
        | {"domains": plan.domains.new, "variants": variant_settings(job)}
    )


def _versions() -> Iterator[tuple[str, str]]:
    for name in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            yield name, metadata.version(name)


def _commit() -> str | None:
    """Return the commit of a checkout, marked if it has been edited. A wheel has none."""
    checkout = Path(__file__).parents[3]
    with suppress(OSError, subprocess.CalledProcessError):
        if exists(checkout / ".git"):
            describe = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            return subprocess.check_output(describe, cwd=checkout, text=True).strip()
    return None

"""`adaptmt list`."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby

from adaptmt.cli.console import print_table
from adaptmt.errors import require
from adaptmt.runs.manifest import Manifest
from adaptmt.runs.recording import JOB_FILE
from adaptmt.runs.records import JobRecord
from adaptmt.storage.location import Location


def list_output(output: Location) -> None:
    manifest = Manifest.open(output)
    require(bool(manifest.jobs), f"{output} holds no job.")
    for job in reversed(manifest.jobs):
        print(f"{job.title}: {f'finished {job.finished}' if job.finished else 'unfinished'}")
        for line in _provenance(job, output):
            print(f"  {line}")
        if job.systems:
            columns = ["method", "order", "seed", "stages", "kept", "its model or datastore"]
            print_table("", columns, [], _runs(job))


def _provenance(job: JobRecord, output: Location) -> list[str]:
    models = [f"Model: {name} at {identity[:12]}" for name, identity in job.models.items()]
    if not job.settings:
        return models
    software = ", ".join(f"{name} {x}" for name, x in job.software.items() if x)
    devices = Counter(each["device"] for each in job.hardware)
    workers = [f"{count} on {device}" for device, count in devices.items()]
    workers += [f"{key} in {precision}" for key, precision in job.resolved.items()]
    return [
        f"Job file: {job.folder(output) / JOB_FILE}",
        *models,
        *(f"Data: {path} at {checksum[:12]}" for path, checksum in job.data.items()),
        f"Software: {software}",
        *[f"Workers: {', '.join(workers)}"] * bool(workers),
    ]


def _runs(job: JobRecord) -> Iterator[list[str]]:
    for (method, order, seed), group in groupby(job.systems, lambda x: (x.method, x.order, x.seed)):
        systems = list(group)
        kept = next((each for each in systems if each.kept), systems[-1])
        stages = ",".join(str(each.stage) for each in systems)
        yield [
            method,
            ",".join(order),
            str(seed),
            stages,
            str(kept.stage),
            kept.datastore or kept.model,
        ]

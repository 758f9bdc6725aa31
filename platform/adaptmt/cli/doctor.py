"""`adaptmt doctor`."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from adaptmt.cli.console import noise_to
from adaptmt.errors import AdaptmtError, require
from adaptmt.executors import cluster
from adaptmt.executors.diagnosis import Finding, NodeCheck, finding, versions
from adaptmt.executors.environment import cluster_address
from adaptmt.executors.resources import allocate
from adaptmt.models.source import ModelSource
from adaptmt.runs.job import Job, Resources
from adaptmt.runs.job_file import load_job
from adaptmt.runs.submitted import lasting
from adaptmt.serving.choosing import find_package
from adaptmt.storage.files import write_lines
from adaptmt.storage.location import Location
from adaptmt.storage.node_cache import cache
from adaptmt.storage.paths import nearest_folder
from adaptmt.tracking import server


def doctor(
    job_file: Path | None,
    overrides: Sequence[str],
    model: str | None,
    src: str | None,
    tgt: str | None,
) -> None:
    require(not (job_file and model), "give a job or --model, not both.")
    job = lasting(load_job(job_file, overrides)) if job_file else None
    with ExitStack() as stack:
        sections = dict(_Examination(stack, job).run(model, src, tgt))
    for title, findings in sections.items():
        print(title)
        for each in findings:
            print(f"  {'ok' if each.is_good else 'FAILED':8}{each.check:11}{each.text}")
    failed = sum(not each.is_good for findings in sections.values() for each in findings)
    require(not failed, f"{failed} check{'s' * (failed > 1)} failed.")


class _Examination:
    """The driver's checks find what the nodes are then asked about."""

    def __init__(self, stack: ExitStack, job: Job | None) -> None:
        self._stack, self._job = stack, job
        self._resources = job.resources if job else Resources()
        self._precision = job.decode.precision if job else "auto"
        self._model: tuple[ModelSource, str, str] | None = None
        self._probe: Location | None = None
        self._cluster: cluster.Cluster | None = None

    def run(
        self, model: str | None, src: str | None, tgt: str | None
    ) -> Iterator[tuple[str, list[Finding]]]:
        checks = {"tracking": _tracking}
        if self._job:
            checks["model"] = partial(self._find_jobs_model, self._job)
            checks["output"] = partial(self._write_to, self._job.output)
        elif model:
            checks["model"] = partial(self._find_system, model, src, tgt)
        checks["Ray"] = self._connect
        yield "Driver", [finding(*each) for each in checks.items()]
        may_use_gpus = self._resources.device != "cpu"
        check = NodeCheck(versions(), self._probe, self._model, self._precision, may_use_gpus)
        if not self._cluster or self._cluster.is_private:
            yield "This machine", check(0)
            return
        for name, found in self._cluster.on_each_node(check).items():
            advice = "Install adaptmt's dependencies there, from constraints.txt."
            failure = [Finding("start", False, f"{found}. {advice}")]
            yield f"Node {name}", failure if isinstance(found, str) else found

    def _find_jobs_model(self, job: Job) -> str:
        source = ModelSource.find(job.model, prompt=job.prompt)
        # A job copies a local folder into its output, so the nodes need not see it.
        if source.revision or not cluster_address():
            self._model = source, job.src, job.tgt
        return f"{source.pinned_name}, in {source.whole.all_files()}"

    def _find_system(self, name: str, src: str | None, tgt: str | None) -> str:
        package = find_package(name, src, tgt)
        self._model = package.model, package.src, package.tgt
        self._precision = package.decode.precision
        return f"{package.model.pinned_name}, {package.src} to {package.tgt}"

    def _write_to(self, output: Location) -> str:
        folder = output if output.is_remote else Location(nearest_folder(output.path))
        probe = folder / f".adaptmt-doctor-{uuid.uuid4().hex[:8]}"
        try:
            write_lines(probe.local, [])
        except OSError as error:
            advice = "Change its rights, or choose another output."
            raise AdaptmtError(f"cannot write to {folder}: {error.strerror}. {advice}") from None
        probe.upload()
        self._stack.callback(probe.remove)
        self._probe = probe
        return f"can write to {output}"

    def _connect(self) -> str:
        self._stack.enter_context(noise_to(cache() / "logs" / "doctor.log"))
        self._cluster = joined = self._stack.enter_context(cluster.connect())
        running = list(joined.running().values())
        workers, cpus, gpus = allocate(self._resources, joined.launchable or running)
        nodes = "a private cluster" if joined.is_private else f"{len(running)} running nodes"
        return f"{nodes}; workers: {workers}, each with {'a GPU' if gpus else f'{cpus} CPU'}"


def _tracking() -> str:
    if not (uri := server.team_uri()):
        return "in each output, since MLFLOW_TRACKING_URI is not set"
    from adaptmt.tracking.runs import require_reachable  # MLflow is slow to import

    return require_reachable(uri)

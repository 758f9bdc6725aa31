"""`adaptmt prune`."""

from collections import Counter
from contextlib import ExitStack, suppress

from rich.filesize import decimal

from adaptmt.cli.console import print_table
from adaptmt.errors import StorageError, require
from adaptmt.runs.manifest import Manifest, needs_of
from adaptmt.runs.records import JOBS, RESULTS, TEXTS, JobRecord
from adaptmt.storage.location import Location
from adaptmt.sweeps.trials import SWEEPS
from adaptmt.workflow.artifacts import ArtifactStore
from adaptmt.workflow.garbage import Garbage, Inventory
from adaptmt.workflow.leases import EVERYTHING

MOST_LISTED = 30


def prune(output: Location, latest: bool, delete: bool) -> None:
    store = ArtifactStore(output)
    _kept(Manifest.open(output), output, latest)  # refuses before anything is written
    with ExitStack() as stack:
        if delete:
            _hold(store, stack)
        manifest, inventory = Manifest.open(output), Inventory(store, (JOBS, TEXTS, SWEEPS))
        kept = {each.id for each in _kept(manifest, output, latest)}
        needs = {each.id: needs_of(each.folder(output)) for each in manifest.jobs}
        garbage = inventory.garbage({name for each in kept for name in needs[each]})
        _print_jobs(manifest.jobs, needs, kept, inventory)
        _print_garbage(garbage, store.output)
        total = decimal(sum(each.size for each in garbage))
        if delete:
            # Jobs go first, so that an interruption leaves none with only some of its steps.
            given_up = [each.folder(output) for each in manifest.jobs if each.id not in kept]
            for location in (*given_up, *(each.location for each in garbage)):
                location.remove()
            print(f"Deleted {total}.")
        elif garbage:
            print(f"--delete would free {total}.")
        else:
            print("Nothing to prune." + " --latest keeps only the last job." * (len(kept) > 1))


def _kept(manifest: Manifest, output: Location, latest: bool) -> list[JobRecord]:
    jobs, finished = manifest.jobs, manifest.finished
    require(
        all(each.id for each in jobs) and (bool(jobs) or not (output / RESULTS).is_stored()),
        f"{output / JOBS} does not say which steps its results need. Run each job that you want to "
        "keep once more.",
    )
    require(bool(jobs), f"{output} is no output of a job.")
    require(
        bool(finished) or not latest,
        f"no job has finished in {output}, so --latest would keep nothing.",
    )
    return finished[:1] if latest else jobs


def _hold(store: ArtifactStore, stack: ExitStack) -> None:
    others = store.leases.others_in_words()
    with suppress(StorageError):  # on a full disk no job can start, and pruning must still work
        stack.enter_context(store.leases)
        others = "" if store.leases.take([EVERYTHING]) else store.leases.others_in_words()
    require(not others, f"{store.output} is in use by {others}. Prune it afterwards.")


def _print_jobs(
    jobs: list[JobRecord], needs: dict[str, set[str]], kept: set[str], inventory: Inventory
) -> None:
    users = Counter(name for names in needs.values() for name in names)
    rows = (
        [
            each.id,
            "finished" if each.finished else "unfinished",
            "kept" if each.id in kept else "pruned",
            decimal(inventory.size_of(needs[each.id])),
            decimal(inventory.size_of(name for name in needs[each.id] if users[name] == 1)),
        ]
        for each in jobs
    )
    print_table("Jobs", ["job", "state", ""], ["needs", "alone needs"], rows)


def _print_garbage(garbage: list[Garbage], output: Location) -> None:
    rows = [
        [str(location.path.relative_to(output.path)), what, decimal(size)]
        for location, size, what in garbage[:MOST_LISTED]
    ]
    if rest := garbage[MOST_LISTED:]:
        rows.append([f"{len(rest):,} more", "", decimal(sum(each.size for each in rest))])
    if rows:
        print_table("What no kept job needs", ["path", "what"], ["size"], rows)

"""`adaptmt prune`."""

from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

from rich.filesize import decimal

from adaptmt.cli.console import print_table
from adaptmt.errors import StorageError, require
from adaptmt.experiments.ledger import JOBS, Entry, entries_in
from adaptmt.experiments.pruning import Inventory, Item
from adaptmt.experiments.store import RESULTS, Store
from adaptmt.storage.access import fetched
from adaptmt.storage.claims import EVERYTHING
from adaptmt.storage.paths import exists
from adaptmt.storage.places import located, shown

MOST_LISTED = 30


def prune(output: Path, latest: bool, delete: bool) -> None:
    store = Store(located(output))
    _kept(store, entries_in(store.output), latest)  # refuses before anything is written
    with ExitStack() as stack:
        if delete:
            _hold(store, stack)
        entries, inventory = entries_in(store.output), Inventory(store)
        kept = _kept(store, entries, latest)
        items = inventory.spare(kept)
        _print_jobs(entries, kept, inventory)
        _print_items(items, store.output)
        total = decimal(sum(item.size for item in items))
        if delete:
            # The ledger first, so that an interruption leaves no job with only some of its steps.
            store.storage.remove(*(each.folder for each in entries if each not in kept))
            store.storage.remove(*(item.path for item in items))
            print(f"Deleted {total}.")
        elif items:
            print(f"--delete would free {total}.")
        else:
            print("Nothing to prune." + " --latest keeps only the last job." * (len(kept) > 1))


def _kept(store: Store, entries: list[Entry], latest: bool) -> list[Entry]:
    results, name = fetched(store.output / RESULTS), shown(store.output)
    if not exists(results):
        require(bool(entries), f"{name} is no output of a job: it has no {RESULTS} and no {JOBS}/.")
        require(not latest, f"no job has finished in {name}, so --latest would keep nothing.")
        return entries
    scores = results.read_bytes()
    last = [x for x in entries if x.is_finished and (x.folder / RESULTS).read_bytes() == scores]
    require(
        bool(last),
        f"{name}/{JOBS} does not say which steps its results need. Run each job that you want to "
        "keep once more, which takes no work.",
    )
    return last if latest else entries


def _hold(store: Store, stack: ExitStack) -> None:
    others = store.claims.others_in_words()
    with suppress(StorageError):  # on a full disk no job can start, and pruning must still work
        stack.enter_context(store.claims)
        others = "" if store.claims.take([EVERYTHING]) else store.claims.others_in_words()
    require(not others, f"{shown(store.output)} is in use by {others}. Prune it afterwards.")


def _print_jobs(entries: list[Entry], kept: list[Entry], inventory: Inventory) -> None:
    steps = {each: each.steps for each in entries}
    users = Counter(name for names in steps.values() for name in names)
    rows = (
        [
            each.folder.name,
            "finished" if each.is_finished else "unfinished",
            "kept" if each in kept else "pruned",
            decimal(inventory.size_of(names)),
            decimal(inventory.size_of(name for name in names if users[name] == 1)),
        ]
        for each, names in steps.items()
    )
    print_table("Jobs", ["job", "state", ""], ["needs", "alone needs"], rows)


def _print_items(items: list[Item], output: Path) -> None:
    rows = [[str(x.path.relative_to(output)), x.what, decimal(x.size)] for x in items[:MOST_LISTED]]
    if rest := items[MOST_LISTED:]:
        rows.append([f"{len(rest):,} more", "", decimal(sum(item.size for item in rest))])
    if rows:
        print_table("What no kept job needs", ["path", "what"], ["size"], rows)

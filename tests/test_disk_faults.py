"""A passing fault of the disk is never taken for absence, wherever it strikes."""

import ast
import errno
import io
import json
import os
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pytest
import torch

import in_process
import stores
from adaptmt.cli.prune import prune
from adaptmt.cli.starters import init
from adaptmt.errors import AdaptmtError
from adaptmt.retrieval.editing import remove_pairs
from adaptmt.runs.manifest import Manifest, record_needs
from adaptmt.runs.records import JobRecord
from adaptmt.storage import paths
from adaptmt.storage.location import Location
from adaptmt.training import checkpoints
from adaptmt.workflow.artifacts import ArtifactStore
from adaptmt.workflow.leases import Leases
from adaptmt.workflow.step import in_order
from letters import Letters
from shell import ROOT
from tiny_models import PAIRS

GOAL = Letters("cd", Letters("ab"))


@contextmanager
def fault_at(number, folder, times=1):
    """Fails one of the looks and reads below `folder`, and its repeats. Yields the failures."""
    calls, struck = count(), []

    def strike(call, path):
        is_ours = isinstance(path, str | Path) and os.fspath(path).startswith(str(folder))
        is_repeat = (call, path) in struck and len(struck) < times
        if is_ours and (next(calls) == number or is_repeat):
            struck.append((call, path))
            raise OSError(errno.EIO, os.strerror(errno.EIO), os.fspath(path))

    def failing(call):
        return lambda path, *others, **options: strike(call, path) or call(path, *others, **options)

    class Reader(io.BufferedReader):
        def read(self, size=-1):
            return strike("read", self.name) or super().read(size)

    def open_file(path, mode="r", *others, original=io.open, **options):
        if mode != "rb":
            return original(path, mode, *others, **options)
        return strike("open", path) or Reader(io.FileIO(os.fspath(path)))

    with pytest.MonkeyPatch.context() as patch:
        for name in ("stat", "lstat", "scandir"):
            patch.setattr(os, name, failing(getattr(os, name)))
        patch.setattr(io, "open", open_file)
        yield struck


def after_each_fault(action, original, times=1):
    """Yields a copy of `original` for each call that can fail, once `action` has met that fault."""
    for number in count():
        folder = original.copy(original.with_name(f"fault-{number}"), follow_symlinks=False)
        with fault_at(number, folder, times) as struck:
            try:
                action(folder)
            except OSError, AdaptmtError:
                assert struck
        if not struck:
            assert number
            return
        yield folder


def contents(folder):
    files = paths.file_sizes(folder, lambda path: path.name != ".jobs")
    return {each.relative_to(folder): each.read_bytes() for each in files}


@pytest.fixture
def finished(tmp_path):
    store = ArtifactStore(Location(tmp_path / "output"))
    for name, goal in (("first", GOAL), ("second", Letters("e"))):
        record = JobRecord(id=name, key=name)
        record_needs(record.folder(store.output), (step.name for step in in_order([goal])))
        Manifest.change(store.output, lambda manifest, record=record: manifest.put(record))
        in_process.finish([goal], store)
    return store.output.path


def test_no_finished_step_is_discarded(finished):
    def rerun(output):
        in_process.finish([GOAL], ArtifactStore(Location(output)))

    for output in after_each_fault(rerun, finished, times=2):  # the scheduler looks twice
        assert contents(output) == contents(finished)


def test_prune_deletes_nothing_that_a_job_needs(finished):
    for output in after_each_fault(
        lambda x: prune(Location(x), latest=False, delete=True), finished
    ):
        assert contents(output) == contents(finished)


def test_prune_needs_no_sight_of_a_users_own_folder(finished, capsys):
    (finished / "lost+found").mkdir()
    with fault_at(0, finished / "lost+found") as struck:
        prune(Location(finished), latest=False, delete=False)
    assert not struck and "Nothing to prune" in capsys.readouterr().out


def test_another_jobs_leases_are_kept(tmp_path):
    def join(folder):
        with Leases(Location(folder)) as own:
            assert own.take(["theirs", "ours"]) == ["ours"]

    with Leases(Location(tmp_path / "jobs")) as other:
        other.take(["theirs"])
        for folder in after_each_fault(join, tmp_path / "jobs"):
            holders = json.loads((folder / "leases.json").read_bytes())
            assert holders[other.owner_file.path.name]["leases"] == ["theirs"]


def test_no_stage_starts_over(tmp_path):
    network, history = torch.nn.Linear(2, 2), [{"total": 1.0}]
    network.trained = dict(network.named_parameters())
    optimizer = torch.optim.Adam(network.parameters())
    checkpoints.save(Location(tmp_path / "stage/checkpoint.pt"), network, optimizer, history, [])

    def resume(folder):
        try:
            assert (
                checkpoints.restore(Location(folder / "checkpoint.pt"), network, optimizer, [], 9)
                == history
            )
        except OSError as error:
            assert f"cannot read the checkpoint {folder}" in str(error)
            assert os.strerror(errno.EIO) in str(error)

    assert len(list(after_each_fault(resume, tmp_path / "stage"))) > 10


def test_an_edit_sweeps_away_no_shard_of_a_linked_datastore(t5, tmp_path):
    stores.build(t5, PAIRS[:8], tmp_path / "top/store")
    (tmp_path / "top/link").symlink_to("store")

    def edit(top):
        remove_pairs(top / "link", lambda *_: False)

    for top in after_each_fault(edit, tmp_path / "top"):
        assert stores.pairs_in(top / "store") == PAIRS[:8]


def test_init_overwrites_no_job_file(tmp_path):
    init(tmp_path / "mine")
    (tmp_path / "mine/jobs/demo.yaml").write_text("my own")
    for folder in after_each_fault(init, tmp_path / "mine"):
        assert (folder / "jobs/demo.yaml").read_text() == "my own"


def test_only_not_found_means_absent(tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/file").write_text("text")
    (tmp_path / "folder/back").symlink_to(tmp_path)
    (tmp_path / "folder/dangling").symlink_to("nothing")
    assert paths.file_sizes(tmp_path) == {tmp_path / "folder/file": 4}
    (tmp_path / "loop").symlink_to("loop")  # a real error, which pathlib takes for absence
    for ask in (paths.exists, paths.is_file, paths.is_dir, paths.children, paths.file_sizes):
        assert not any(ask(tmp_path / x) for x in ("nothing", "folder/dangling", "folder/file/x"))
        with pytest.raises(OSError, match=os.strerror(errno.ELOOP)):
            ask(tmp_path / "loop")


def test_the_source_asks_only_through_paths():
    forgiving = {"exists", "is_file", "is_dir", "glob", "rglob"}
    uses = [
        f"{file.name}:{node.lineno}"
        for file in (ROOT / "platform").rglob("*.py")
        for node in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(node, ast.Attribute) and node.attr in forgiving
        if ast.unparse(node) != "localedata.exists"
    ]
    assert uses == []

"""The artifact store and the scheduler, with steps that need no model."""

import json
import os
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import in_process
from adaptmt.errors import AdaptmtError, DamagedError, require
from adaptmt.retrieval import shard
from adaptmt.storage.files import atomic
from adaptmt.storage.location import Location
from adaptmt.storage.s3 import S3Location
from adaptmt.workflow.artifacts import ArtifactStore, require_sound_artifact
from adaptmt.workflow.scheduler import Scheduler
from in_process import needing
from letters import Letters, LongLetters

GOAL = Letters("cd", Letters("ab"))


class Watched(in_process.Executor):
    def __init__(self, before=lambda letter: None):
        super().__init__()
        self.before, self.ran, self.rivals = before, "", {}

    def run_step(self, submission):
        self.rivals[submission.tasks[0].task.target] = submission.rivals
        super().run_step(submission)

    def run_task(self, leased):
        if not leased.receipt.is_stored():
            self.before(leased.task.target)
            self.ran += leased.task.target
        leased.run()


def run(output, stop_at=None, goal=GOAL, resolved=()):
    def stop(letter):
        if letter == stop_at:
            raise KeyboardInterrupt

    store = ArtifactStore(output)
    store.resolved = dict(resolved)
    in_process.finish([goal], store, executor := Watched(stop))
    return executor.ran


def test_a_rerun_continues_inside_a_step_and_then_has_nothing_to_do(output):
    with pytest.raises(KeyboardInterrupt):
        run(output, stop_at="d")
    assert not ArtifactStore(output).is_done(GOAL)
    assert (run(output), run(output)) == ("d", "")
    assert ArtifactStore(output).summary(GOAL) == {"text": "abcd"}


def test_the_tasks_of_one_step_never_differ_in_precision(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run(Location(tmp_path), stop_at="d", resolved={"decoding": "int8"})
    assert run(Location(tmp_path), resolved={"decoding": "fp32"}) == "cd"


def test_a_write_that_fails_leaves_nothing(tmp_path):
    with pytest.raises(OSError, match="disk full"), atomic(tmp_path / "file") as draft:
        draft.write_text("half")
        raise OSError("disk full")
    assert list(tmp_path.iterdir()) == []


def test_a_truncated_file_is_built_again_with_its_step_or_before_that_alone(output):
    with pytest.raises(KeyboardInterrupt):
        run(output, stop_at="d")
    for step, letter in ((GOAL.after, "a"), (GOAL, "c")):
        file = ArtifactStore(output).location(step) / letter
        file.fetch().write_text("")
        file.upload()
    assert run(output) == "abcd"
    assert ArtifactStore(output).summary(GOAL) == {"text": "abcd"}


def test_damage_that_keeps_the_size_is_named_and_mended_before_anything_builds_on_it(
    tmp_path, caplog
):
    run(output := Location(tmp_path))
    artifact = ArtifactStore(output).location(GOAL)
    (artifact.path / "c").write_text("x")
    for read in (require_sound_artifact, lambda _: ArtifactStore(output).file(GOAL, "c")):
        with pytest.raises(DamagedError, match=f"{artifact}/c is missing or fails its checksum"):
            read(artifact)
    assert run(output, goal=Letters("e", GOAL)) == "cde"
    assert f"{artifact}/c" in caplog.text and (artifact.path / "c").read_text() == "c"


def test_a_later_format_is_refused_and_left_alone(tmp_path):
    run(output := Location(tmp_path))
    manifest = ArtifactStore(output).location(GOAL).path / "manifest.json"
    manifest.write_text(json.dumps({"format": 2}))
    with pytest.raises(AdaptmtError, match="has format 2"):
        run(output)
    assert (manifest.parent / "c").exists()


def test_a_failed_step_holds_up_only_what_needs_it(tmp_path):
    store, failures = ArtifactStore(Location(tmp_path)), {}
    others = [Letters(each) for each in "wxy"]

    def tolerating(step):
        try:
            yield [step]
        except AdaptmtError as error:
            failures[step] = str(error)

    executor = Watched(lambda letter: require(letter != "b", "no room for b"))
    assert in_process.follow(map(tolerating, [GOAL, *others]), store, executor) == others
    assert failures == {GOAL: "no room for b"}


def test_a_step_starts_while_a_slow_one_that_it_does_not_need_is_running(tmp_path):
    class Slow(Watched):
        def wait(self, seconds):
            self.waiting.sort(key=lambda each: each.name == slow.name)
            return super().wait(seconds)

    slow, store = Letters("z"), ArtifactStore(Location(tmp_path))
    in_process.follow([needing([slow]), needing([GOAL], [Letters("e")])], store, executor := Slow())
    assert executor.ran == "abcdez"


def test_stages_go_first_and_divide_the_workers_as_they_did_before_a_resume(tmp_path):
    first, other = LongLetters("a"), LongLetters("b")
    goals = [Letters("s", first), LongLetters("c", Letters("t", first)), other]
    in_process.finish(goals, ArtifactStore(Location(tmp_path / "whole")), whole := Watched())
    assert whole.ran == "abtcs"
    assert whole.rivals == {"a": 2, "b": 2, "t": 0, "c": 1, "s": 0}
    for counted, expected in (([first.name], 2), ([], 1)):
        store, rest = ArtifactStore(Location(tmp_path / str(expected))), Watched()
        in_process.finish([first], store)
        list(Scheduler(store, lambda rest=rest: rest, counted).run([needing(goals)]))
        assert rest.rivals["b"] == expected


@given(st.lists(st.tuples(st.integers(0, 9), st.booleans()), min_size=1, max_size=8))
def test_every_step_of_any_tree_runs_once_after_its_input(tmp_path_factory, links):
    steps = [None]
    for letter, (parent, trains) in zip("abcdefgh", links, strict=False):
        steps.append((LongLetters if trains else Letters)(letter, steps[parent % len(steps)]))
    store = ArtifactStore(Location(tmp_path_factory.mktemp("tree")))
    in_process.follow([needing([each]) for each in steps[:0:-1]], store, executor := Watched())
    assert sorted(executor.ran) == [each.word for each in steps[1:]]
    for each in (step for step in steps[1:] if step.after):
        assert executor.ran.index(each.after.word) < executor.ran.index(each.word)


def test_what_is_listed_in_s3_grows_no_faster_than_the_steps(bucket, monkeypatch):
    listed, original = Counter(), S3Location._list

    def counting(location):
        found = original(location)
        listed[location.path.parts[1]] += len(found) + 1
        return found

    monkeypatch.setattr(S3Location, "_list", counting)
    for count in (3, 9):
        step = None
        for letter in "abcdefghi"[:count]:
            step = Letters(letter, step)
        run(S3Location(Path(bucket[5:], str(count))), goal=step)
    assert listed["9"] <= 3 * listed["3"]


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o007, 0o660), (0o077, 0o600)])
def test_every_file_follows_the_umask(umask, mode, t5, tmp_path):
    before = os.umask(umask)
    try:
        with atomic(tmp_path / "model") as draft:
            t5.model.save(draft)
        shard.write(tmp_path / "shard", t5, [("Salt.", "Salz.")])
    finally:
        os.umask(before)
    assert {x.stat().st_mode & 0o777 for x in tmp_path.rglob("*") if x.is_file()} == {mode}

import json
from dataclasses import dataclass

import pytest

from adaptmt.errors import AdaptmtError, require
from adaptmt.experiments.scheduler import execute, unfinished
from adaptmt.experiments.step import Part, Step, in_order
from adaptmt.experiments.store import Store, summary_of


@dataclass(frozen=True, eq=False)
class Letters(Step):
    kind = "letters"

    word: str
    after: Step | None = None

    def parts(self, root):
        return [
            Part(self.folder(root) / letter, lambda path, letter=letter: path.write_text(letter))
            for letter in self.word
        ]

    def finish(self, root, parts):
        before = summary_of(self.after, root)["text"] if self.after else ""
        return {"text": before + "".join(part.target.read_text() for part in parts)}


GOAL = Letters("cd", Letters("ab"))


def run(output, stop_at=None):
    ran = []

    def runner(lane, wave):
        for part in unfinished(wave):
            if part.target.name == stop_at:
                raise KeyboardInterrupt
            part.run()
            ran.append(part.target.name)

    list(execute(in_order([GOAL]), Store(output), runner))
    return "".join(ran)


def test_a_rerun_continues_inside_a_step_and_then_has_nothing_to_do(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, stop_at="d")
    assert not Store(tmp_path).is_done(GOAL)
    assert (run(tmp_path), run(tmp_path)) == ("d", "")
    assert summary_of(GOAL, Store(tmp_path).root) == {"text": "abcd"}


def test_a_part_that_fails_leaves_nothing(tmp_path):
    def fail(path):
        path.write_text("half")
        raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        Part(tmp_path / "part", fail).run()
    assert list(tmp_path.iterdir()) == []


def test_a_step_with_a_truncated_file_is_built_again(tmp_path):
    run(tmp_path)
    (GOAL.after.folder(Store(tmp_path).root) / "a").write_text("")
    assert run(tmp_path) == "ab"


def test_a_later_format_is_refused_and_left_alone(tmp_path):
    run(tmp_path)
    manifest = GOAL.folder(Store(tmp_path).root) / "manifest.json"
    manifest.write_text(json.dumps({"format": 2}))
    with pytest.raises(AdaptmtError, match="has format 2"):
        run(tmp_path)
    assert (manifest.parent / "c").exists()


def test_a_failed_step_holds_up_only_what_needs_it(tmp_path):
    store, failures = Store(tmp_path), {}
    others = [Letters(each) for each in ("w", "x", "y")]

    def run_wave(_, wave):
        for part in unfinished(wave):
            require(part.target.name != "b", "no room for b")
            part.run()

    steps = in_order([GOAL, *others])
    list(execute(steps, store, run_wave, failures=failures))
    assert {name: str(error) for name, error in failures.items()} == {
        GOAL.after.name: "no room for b"
    }
    assert list(filter(store.is_done, steps)) == others


def test_a_second_job_on_one_output_is_refused(tmp_path):
    with (
        Store(tmp_path).lock(),
        pytest.raises(AdaptmtError, match="another job is using"),
        Store(tmp_path).lock(),
    ):
        pass

import json

import pytest

from adaptmt.errors import AdaptmtError, require
from adaptmt.experiments.errands import Dispatcher
from adaptmt.experiments.scheduler import execute, unfinished
from adaptmt.experiments.step import Part, in_order
from adaptmt.experiments.store import Store, summary_of
from adaptmt.storage.access import fetched, send
from letters import Letters

GOAL = Letters("cd", Letters("ab"))


def run(output, stop_at=None):
    ran, store = [], Store(output)

    def runner(lane, wave):
        for part in unfinished(wave):
            if part.target.name == stop_at:
                raise KeyboardInterrupt
            Dispatcher(store, shares_disk=True).errand(part).run()
            ran.append(part.target.name)

    list(execute(in_order([GOAL]), store, runner))
    return "".join(ran)


def test_a_rerun_continues_inside_a_step_and_then_has_nothing_to_do(output):
    with pytest.raises(KeyboardInterrupt):
        run(output, stop_at="d")
    assert not Store(output).is_done(GOAL)
    assert (run(output), run(output)) == ("d", "")
    assert summary_of(GOAL, Store(output).root) == {"text": "abcd"}


def test_a_part_that_fails_leaves_nothing(tmp_path):
    def fail(path):
        path.write_text("half")
        raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        Part(tmp_path / "part", fail).run()
    assert list(tmp_path.iterdir()) == []


def test_a_truncated_file_is_built_again_with_its_step_or_before_that_alone(output):
    with pytest.raises(KeyboardInterrupt):
        run(output, stop_at="d")
    for step, letter in ((GOAL.after, "a"), (GOAL, "c")):
        file = fetched(step.folder(Store(output).root) / letter)
        file.write_text("")
        send(file)
    assert run(output) == "abcd"
    assert summary_of(GOAL, Store(output).root) == {"text": "abcd"}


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

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.utils import parameters_to_vector

import tiny_models
from adaptmt.data.text import Bitext, Corpus
from adaptmt.decoding.translator import Translator
from adaptmt.errors import AdaptmtError
from adaptmt.methods.scd import ScdSettings, ScdTerms
from adaptmt.storage.location import Location
from adaptmt.training import loop
from adaptmt.training.batches import Batches, OldBatches
from adaptmt.training.dataset import CompressedCorpus, Dataset, mixed
from adaptmt.training.settings import TrainSettings
from adaptmt.training.teacher_cache import TeacherCache
from adaptmt.training.terms import Objective, Supervised
from tiny_models import PAIRS

SETTINGS = TrainSettings(
    steps=8, learning_rate=3e-3, warmup_steps=2, batch_tokens=200, precision="fp32"
)


def supervised(model, pairs, settings=SETTINGS):
    return Supervised(Batches(model.tokenizer.examples(pairs), settings, seed=0))


def train(model, checkpoint, settings=SETTINGS, extra=(), averaged=0, **options):
    terms = [supervised(model, PAIRS[40:], settings), *extra]
    return loop.train(
        model.network,
        Objective(terms, averaged=averaged / settings.steps),
        settings,
        0,
        Location(checkpoint),
        **options,
    )


def test_the_rate_warms_up_and_then_falls_with_the_square_root():
    settings = TrainSettings(learning_rate=1.0, warmup_steps=4)
    assert [settings.rate_at(step) for step in (0, 1, 3, 15, 63)] == [0.25, 0.5, 1.0, 0.5, 0.25]


def test_an_epoch_shows_every_pair_once_and_the_next_is_in_another_order(load_model):
    term = supervised(load_model("t5"), PAIRS, replace(SETTINGS, batches_per_step=1)).batches
    seen = [example for step in range(100) for example in term.draw(step)[0]]
    first, second = seen[: len(PAIRS)], seen[len(PAIRS) : 2 * len(PAIRS)]
    assert sorted(first) == sorted(second) == sorted(term.examples)
    assert first != second


def test_text_is_tokenised_once_and_gives_the_batches_that_it_gives_in_memory(
    family, load_model, monkeypatch, tmp_path
):
    monkeypatch.setenv("ADAPTMT_CACHE", str(tmp_path))
    monkeypatch.setattr("adaptmt.data.tokenised.LINES_AT_ONCE", 16)
    tokenizer = load_model(family).tokenizer
    pairs = [*PAIRS[:20], ("Salt. " * 999, "Salz."), ("Salt\u2028.", "Salz\x85."), *PAIRS[20:]]
    corpora = [CompressedCorpus.of(Corpus("en", "de", Bitext.of(pairs)))]
    first = Dataset(corpora, tokenizer, family)
    expected = Batches(tokenizer.examples(pairs), SETTINGS, seed=0)
    monkeypatch.delattr(type(tokenizer), "_encode")
    again = Batches(Dataset(corpora, tokenizer, family), SETTINGS, seed=0)
    assert (first.pairs, first.too_long) == (len(pairs) - 1, 1)
    assert list(map(again.draw, range(30))) == list(map(expected.draw, range(30)))


def test_accumulated_steps_equal_a_plain_transformers_loop(load_model, model_folder, tmp_path):
    settings = replace(SETTINGS, steps=3, dropout=0.0, batches_per_step=3)
    model, (oracle, tokenizer) = load_model("t5"), tiny_models.load(model_folder("t5"))
    term = supervised(model, PAIRS[40:], settings).batches
    train(model, tmp_path / "checkpoint", settings)
    optimizer = torch.optim.Adam(oracle.parameters(), betas=(0.9, 0.98))
    for step, rate in enumerate([1.5e-3, 3e-3, 3e-3 * (2 / 3) ** 0.5]):
        pairs = [PAIRS[40 + term.examples.index(x)] for batch in term.draw(step) for x in batch]
        logits, labels = tiny_models.forced_logits("t5", oracle, tokenizer, pairs)
        torch.nn.functional.cross_entropy(logits, labels, label_smoothing=0.1).backward()
        torch.nn.utils.clip_grad_norm_(oracle.parameters(), 1.0)
        optimizer.param_groups[0]["lr"] = rate
        optimizer.step()
        optimizer.zero_grad()
    # A tenth of a step, since Adam magnifies the rounding of a gradient that is nearly zero.
    torch.testing.assert_close(
        model.pretrained.state_dict(), oracle.state_dict(), atol=3e-4, rtol=0
    )


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_every_family_learns(family, precision, load_model, tmp_path):
    model = load_model(family)
    term = supervised(model, PAIRS[40:])
    before = term(model.network, 0, 0)["cross_entropy"].value
    train(model, tmp_path / "checkpoint", replace(SETTINGS, precision=precision))
    assert term(model.network, 0, 0)["cross_entropy"].value < 0.95 * before


def test_averaging_ends_with_the_mean_of_the_last_steps(load_model, tmp_path):
    plain, averaged, seen = load_model("t5"), load_model("t5"), []

    def keep(history):
        seen.append(parameters_to_vector(plain.network.parameters()).detach())

    train(plain, tmp_path / "checkpoint", on_step=keep)
    train(averaged, tmp_path / "checkpoint", averaged=3)
    mean = torch.stack(seen[-3:]).mean(0)
    torch.testing.assert_close(parameters_to_vector(averaged.network.parameters()), mean)
    assert (mean - seen[-1]).abs().max() > 1e-4


@given(st.lists(st.integers(1, 400), min_size=1, max_size=4), st.sampled_from([1, 2, 5, 1e9]))
def test_a_mixture_holds_every_pair_in_shares_that_follow_the_temperature(sizes, temperature):
    corpora = [[(number, i) for i in range(size)] for number, size in enumerate(sizes)]
    drawn = mixed([np.arange(size) for size in sizes], temperature, seed=0)
    found = [(number, line) for number, lines in enumerate(drawn) for line in lines.tolist()]
    assert set(found) == {pair for corpus in corpora for pair in corpus}
    counts, shares = Counter(n for n, _ in found), [size ** (1 / temperature) for size in sizes]
    for number, share in enumerate(shares):
        assert counts[number] == pytest.approx(len(found) * share / sum(shares), abs=1.5)


@pytest.mark.parametrize("damage", [None, "cut short", "zeroed"])
def test_an_interrupted_stage_ends_with_the_same_weights(load_model, tmp_path, damage):
    settings, checkpoint = replace(SETTINGS, checkpoint_minutes=1e-9), tmp_path / "checkpoint"
    undisturbed, resumed, steps = load_model("marian"), load_model("marian"), []
    history = train(undisturbed, tmp_path / "other", settings, averaged=6)

    def interrupt(history):
        if len(history) == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(load_model("marian"), checkpoint, settings, averaged=6, on_step=interrupt)
    if damage:
        whole = checkpoint.read_bytes()
        cut = len(whole) // 3
        checkpoint.write_bytes(
            whole[:cut] + (bytes(5000) + whole[cut + 5000 :]) * (damage == "zeroed")
        )
    assert (
        train(resumed, checkpoint, settings, averaged=6, on_step=lambda x: steps.append(len(x)))
        == history
    )
    assert steps[0] == (1 if damage else 6)
    assert resumed.fingerprint == undisturbed.fingerprint


def test_distillation_keeps_the_student_near_its_teacher(load_model, tmp_path):
    settings, teacher = replace(SETTINGS, steps=25), Translator(load_model("t5"), "fp32")
    cache = TeacherCache.prepare(teacher.tokenizer.examples(PAIRS[:24]), teacher, None, "mean")
    batches = OldBatches([cache.examples], 0.5, settings, seed=0)
    replay = ScdTerms([cache], batches, teacher.network.head, ScdSettings(alpha=2.0, beta=0.0))
    drift = []
    for extra in ([], [replay]):
        student = load_model("t5")
        train(student, tmp_path / "checkpoint", settings, extra)
        log_probs = student.network.head(student.network(cache.examples)).log_softmax(-1)
        soft = teacher.log_probs(torch.cat(cache.teacher_states))
        drift.append((soft.exp() * (soft - log_probs)).sum())
    assert drift[1] < 0.5 * drift[0]


def test_a_loss_that_is_not_finite_stops_the_stage(load_model, tmp_path):
    with pytest.raises(AdaptmtError, match="not finite at step"):
        train(load_model("marian"), tmp_path / "checkpoint", replace(SETTINGS, learning_rate=1e30))

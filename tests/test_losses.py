"""Each term against the paper's formula, worked with transformers and plain loops."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tiny_models
from adaptmt.decoding.translator import Translator
from adaptmt.methods.scd import ScdSettings, ScdTerms
from adaptmt.storage.location import Location
from adaptmt.training import losses
from adaptmt.training.batches import Batches, OldBatches
from adaptmt.training.example_files import ExampleFile
from adaptmt.training.loop import SummedLoss
from adaptmt.training.settings import TrainSettings
from adaptmt.training.teacher_cache import TeacherCache
from adaptmt.training.terms import Supervised
from tiny_models import PAIRS


def test_the_three_losses_by_hand():
    logits = torch.tensor([[0.5, 0.25, 0.25]]).log()
    assert losses.cross_entropy(logits, torch.tensor([0]), 0.3).item() == pytest.approx(
        0.8 * math.log(2) + 0.2 * math.log(4)
    )
    teacher = torch.tensor([[0.1, 0.6, 0.3]]).log() + 7
    assert losses.distillation(logits, teacher).item() == pytest.approx(
        0.1 * math.log(2) + 0.9 * math.log(4)
    )
    anchors = torch.tensor([[1.0, 0.0], [0.0, 2.0]])
    positives = torch.tensor([[3.0, 4.0], [0.0, 1.0]])
    negatives = torch.tensor([[4.0, 3.0], [-1.0, 0.0]])
    e = math.exp
    assert losses.contrastive(anchors, positives, negatives, 0.5).tolist() == pytest.approx(
        [
            -math.log(e(1.2) / (e(1.2) + e(1.6) + e(-2))),
            -math.log(e(2) / (e(2) + e(1.2) + e(0))),
        ]
    )


@given(st.integers(0, 1000), st.integers(1, 5))
def test_partial_distillation_pulls_as_if_all_other_tokens_were_one(seed, kept):
    torch.manual_seed(seed)
    logits, teacher = torch.randn(4, 9, requires_grad=True), torch.randn(4, 9, requires_grad=True)
    wanted, tokens = teacher.detach().softmax(-1).topk(kept)

    def gradient(of):
        return torch.autograd.grad(losses.partial_distillation(of, tokens, wanted).sum(), of)[0]

    ours = logits.softmax(-1).gather(1, tokens)
    merged = -(wanted * ours.log()).sum(1) - (1 - wanted.sum(1)) * (1 - ours.sum(1)).log()
    torch.testing.assert_close(gradient(logits), torch.autograd.grad(merged.sum(), logits)[0])
    assert gradient(teacher).abs().max() < 1e-6


def test_without_negatives_the_other_sentences_are_the_negatives():
    anchors = torch.tensor([[1.0, 0.0], [3.0, 4.0]], requires_grad=True)
    found = losses.contrastive(anchors, torch.tensor([[4.0, 3.0], [3.0, 4.0]]), None, 0.5)
    e = math.exp
    assert found.tolist() == pytest.approx(
        [-math.log(e(1.6) / (e(1.6) + e(1.2))), -math.log(e(2) / (e(2) + e(1.2)))]
    )
    assert torch.autograd.grad(found.sum(), anchors)[0].isfinite().all()


@given(st.integers(0, 1000), st.integers(1, 12), st.sampled_from([5, 70_000]))
def test_chunked_losses_have_autograds_values_and_gradients(seed, rows, size):
    torch.manual_seed(seed)
    logits, teacher = torch.randn(rows, size, requires_grad=True), torch.randn(rows, size)
    targets, weights = torch.randint(size, (rows,)), torch.rand(rows)
    reference = torch.nn.functional.cross_entropy
    for ours, theirs in [
        (
            losses.cross_entropy(logits, targets, 0.1),
            reference(logits, targets, reduction="none", label_smoothing=0.1),
        ),
        (
            losses.distillation(logits, teacher),
            reference(logits, teacher.softmax(-1), reduction="none"),
        ),
    ]:
        torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-5)
        gradients = [torch.autograd.grad(each @ weights, logits) for each in (ours, theirs)]
        torch.testing.assert_close(*gradients)


def perturbed(model, seed):
    torch.manual_seed(seed)
    with torch.no_grad():
        for parameter in model.network.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    return model


def alone(model, pair, feature):
    """Log-probabilities, labels and H of one sentence, by transformers."""
    labels, outputs = tiny_models.forced(
        "mbart", model.pretrained, model.tokenizer.pretrained, [pair], output_hidden_states=True
    )
    kept = labels[0] >= 0
    states = outputs.decoder_hidden_states[-1][0, kept]
    log_probs = outputs.logits[0, kept].log_softmax(-1)
    return log_probs, labels[0, kept], states.mean(0) if feature == "mean" else states[-1]


@pytest.mark.parametrize("feature", ["mean", "last"])
@torch.no_grad()
@pytest.mark.parametrize("space", ["raw", "centred"])
def test_a_step_with_two_old_domains_equals_the_papers_objective(
    load_model, feature, space, tmp_path
):
    student, teacher, rival = (perturbed(load_model("mbart"), seed) for seed in range(3))
    train = TrainSettings(batch_tokens=150, batches_per_step=2, label_smoothing=0.1)
    scd = ScdSettings(
        alpha=0.3, beta=0.7, temperature=0.2, feature=feature, space=space, replay_ratio=1.2
    )
    new, old = PAIRS[:20], [PAIRS[20:30], PAIRS[30:45]]
    examples = list(student.tokenizer.encode_pairs(new).values())
    caches = []
    for pairs in old:
        frozen = Translator(teacher, "fp32"), Translator(rival, "fp32")
        TeacherCache.prepare(frozen[0].tokenizer.examples(pairs), *frozen, feature).save(
            tmp_path / str(len(caches))
        )
        caches.append(
            TeacherCache.load(
                [ExampleFile(Location(tmp_path / str(len(caches))), "en", "de")], student.tokenizer
            )
        )
    step, supervised = 3, Supervised(Batches(examples, train, seed=0))
    mixed = OldBatches([each.examples for each in caches], scd.replay_ratio, train, seed=0)
    replay = ScdTerms(caches, mixed, teacher.network.head, scd)
    objective = SummedLoss(student.network, [supervised, replay])
    batches = [objective(step, batch) for batch in range(2)]
    ours = {name: float(batches[0][name] + batches[1][name]) for name in batches[0]}

    by_token = []
    for example in (example for batch in supervised.batches.draw(step) for example in batch):
        log_probs, labels, _ = alone(student, new[examples.index(example)], feature)
        for row, label in zip(log_probs, labels, strict=True):
            by_token.append(-0.9 * row[label] - 0.1 * row.mean())
    cross_entropy = float(sum(by_token) / len(by_token))

    def closeness(a, b):
        a, b = a - centre, b - centre
        return math.exp(a @ b / a.norm() / b.norm() / scd.temperature)

    drawn = [[[old[d][i] for i in batch] for batch in mixed.draw(step, d)] for d in range(2)]
    distillation = contrastive = 0.0
    for whole, domain in zip(old, drawn, strict=True):
        centre = (
            (space == "centred")
            * sum(alone(teacher, pair, feature)[2] for pair in whole)
            / len(whole)
        )
        by_token, by_sentence = [], []
        for pairs in domain:
            negatives = [alone(rival, pair, feature)[2] for pair in pairs]
            assert len(pairs) > 1
            for pair in pairs:
                log_probs, _, anchor = alone(student, pair, feature)
                soft, _, positive = alone(teacher, pair, feature)
                by_token += [-(p.exp() * q).sum() for p, q in zip(soft, log_probs, strict=True)]
                pull = closeness(anchor, positive)
                push = sum(closeness(anchor, negative) for negative in negatives)
                by_sentence.append(-math.log(pull / (pull + push)))
        distillation += float(sum(by_token) / len(by_token))
        contrastive += sum(by_sentence) / len(by_sentence)

    expected = {
        "cross_entropy": cross_entropy,
        "distillation": distillation,
        "contrastive": contrastive,
        "total": cross_entropy + 0.3 * distillation + 0.7 * contrastive,
    }
    assert ours == pytest.approx(expected, rel=1e-4)

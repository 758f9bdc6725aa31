"""Every method through a whole job, judged by what defines it, with transformers as the oracle."""

from collections import Counter

import pytest
import torch
from safetensors.torch import load_file

import in_process
import tiny_models
from adaptmt.data.domain import Domain
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.decoding.translator import Translator
from adaptmt.methods import ewc, lfr
from adaptmt.models.model import Model
from adaptmt.models.source import ModelSource
from adaptmt.models.tokenizer import Tokenizer
from adaptmt.storage.location import Location
from adaptmt.training.batches import Batches
from adaptmt.training.buffer import KEPT_TOKENS, DistillationBuffer
from adaptmt.training.drift import Drift
from adaptmt.training.example_files import ExampleFile
from adaptmt.training.loop import SummedLoss
from adaptmt.training.losses import contrastive
from adaptmt.training.settings import TrainSettings
from adaptmt.training.student import Student
from adaptmt.training.teacher_cache import sentence_features
from in_process import final
from small_sample import SAMPLE
from tiny_models import PAIRS, SOURCES

pytestmark = pytest.mark.usefixtures("unchecked")

METHODS = "base scratch single joint merge finetune replay adapter l2 ewc tkd lfr scd scd-plus"
METHODS = METHODS.split()
OLD, NEW, GENERAL = (Domain(SAMPLE / x, "en", "de") for x in ("recipes", "football", "tenancy"))


@pytest.fixture(scope="module")
def done(model_folder, tmp_path_factory):
    return in_process.run(
        f"model={model_folder('mbart')}",
        f"output={tmp_path_factory.mktemp('methods')}",
        f"methods=[{','.join(METHODS)}]",
        f"general={GENERAL.location}",
        "domains=[recipes,football]",
        "variants.no-cco={method: scd, scd.beta: 0}",
        "variants.no-kd={method: scd, scd.alpha: 0}",
        "variants.vcl={method: scd, scd.negatives: batch}",
        "train={steps: 20, batch_tokens: 300}",
        "adapter.learning_rate=3e-3",
        "replay.sentences=20",
        "merge={sentences: 10, steps: 20}",
        "l2.weight=0.1",
        "ewc.weight=0.1",
        "tkd.alpha=2",
        "lfr.learning_rate=1e-3",
        "scd={alpha: 2, beta: 2}",
        "scd_plus={alpha: 2, sentences: 30}",
    )


def weights(done, model):
    return load_file(model.source(done.store).all_files() / "model.safetensors")


def moves(done, stage):
    before, after = weights(done, stage.parent), weights(done, stage)
    return {name: after[name] - before[name] for name in before}


def squared(tensors):
    return sum(each.square().sum() for each in tensors.values())


@torch.no_grad()
def forced(done, model, pairs):
    loaded = tiny_models.load(model.source(done.store).name)
    logits, labels = tiny_models.forced_logits("mbart", *loaded, list(pairs))
    return logits.log_softmax(-1), labels


def loss(done, model, pairs):
    return torch.nn.functional.nll_loss(*forced(done, model, pairs))


def taught(done, step):
    decode = Tokenizer(step.taught.system.weights.source(done.store), "en", "de").decode
    return [(decode(x.source), decode(x.target)) for x in step.taught.examples(done.store)]


def divergence(done, teacher, student, pairs):
    soft, ours = (forced(done, each, pairs)[0] for each in (teacher, student))
    return (soft.exp() * (soft - ours)).sum(1).mean()


def test_every_method_is_scored_where_it_has_a_model(done):
    expected = dict.fromkeys([*METHODS, "no-cco", "no-kd", "vcl"], 6)
    expected |= {"base": 3, "joint": 3, "merge": 3, "scratch": 2, "single": 2, "adapter": 2}
    assert Counter(row["method"] for row in done.rows) == expected


@pytest.mark.parametrize(
    "method", ["finetune", "replay", "l2", "ewc", "tkd", "lfr", "scd", "scd-plus"]
)
def test_a_continual_method_learns_the_new_domain(done, method):
    stage = final(done, method)
    assert loss(done, stage, NEW.train) < loss(done, stage.parent, NEW.train) - 0.05


def test_scratch_keeps_nothing_of_the_pretrained_weights(done):
    base = weights(done, final(done, "base"))
    name = "model.decoder.layers.0.fc1.weight"
    likeness = {
        method: torch.cosine_similarity(
            weights(done, final(done, method))[name].flatten(), base[name].flatten(), 0
        )
        for method in ("scratch", "single")
    }
    assert abs(likeness["scratch"]) < 0.4 < 0.9 < likeness["single"]


def test_single_starts_every_domain_from_the_base_model(done):
    stages = [each.systems[1].weights for each in done.plan.runs if each.method == "single"]
    assert [each.parent for each in stages] == [final(done, "base")] * 2
    assert [list(each.corpora[0].pairs) for each in stages] == [list(OLD.train), list(NEW.train)]


def test_joint_learns_each_domain_better_than_the_other_domains_model(done):
    singles = [each.systems[1].weights for each in done.plan.runs if each.method == "single"]
    for domain, other in zip((NEW, OLD), singles, strict=True):
        assert (
            loss(done, final(done, "joint"), domain.train) < loss(done, other, domain.train) - 0.2
        )


def test_an_adapter_learns_while_the_model_stays_as_it_was(done):
    stage = final(done, "adapter")
    assert squared(moves(done, stage)) == 0
    model = Model(stage.source(done.store), "en", "de")
    examples = model.tokenizer.examples(OLD.train)
    targets = torch.tensor([token for each in examples for token in each.target])
    ours = torch.nn.functional.cross_entropy(model.network.head(model.network(examples)), targets)
    assert ours < loss(done, stage.parent, OLD.train) - 0.1


def test_new_adapters_change_nothing_and_trained_ones_survive_saving(family, load_model, tmp_path):
    def translate(model):
        return Translator(model, "fp32").translate(SOURCES[:2], DecodeSettings(1, 1.0, 0.5))

    model = load_model(family)
    before, adapters = translate(model), model.add_adapters(4)
    assert translate(model) == before
    for each in adapters:
        torch.nn.init.normal_(each.up.weight, std=3.0)
    model.save(tmp_path)
    assert translate(Model(ModelSource(str(tmp_path)), "en", "de")) == translate(model) != before


def test_l2_keeps_the_weights_near_those_of_the_stage_before(done):
    held, free = (squared(moves(done, final(done, each))) for each in ("l2", "finetune"))
    assert held < 0.5 * free


def test_replay_keeps_the_old_pairs_that_it_mixes_in(done):
    stage = final(done, "replay")
    ((kept,),) = stage.kept
    assert len(kept.pairs) == 20 and set(kept.pairs) < set(OLD.train)
    assert loss(done, stage, kept.pairs) < loss(done, final(done, "finetune"), kept.pairs) - 0.3


def test_merge_adds_each_single_model_s_change_by_the_coefficients_that_suit_dev(done):
    merged = final(done, "merge")
    base, changes = weights(done, merged.base), [moves(done, each) for each in merged.singles]
    model, tokenizer = tiny_models.load(merged.source(done.store).name)

    def combined(a, b):
        return {name: x + a * changes[0][name] + b * changes[1][name] for name, x in base.items()}

    @torch.no_grad()
    def dev_loss(*coefficients):
        model.load_state_dict(combined(*coefficients), strict=False)
        found = (
            tiny_models.forced_logits("mbart", model, tokenizer, list(x.pairs))
            for (x,) in merged.dev
        )
        return sum(torch.nn.functional.cross_entropy(*each) for each in found)

    chosen = done.store.summary(merged)["coefficients"]
    torch.testing.assert_close(weights(done, merged), combined(*chosen), atol=1e-5, rtol=0)
    grid = [0, 0.25, 0.5, 0.75, 1]
    assert dev_loss(*chosen) < min(dev_loss(a, b) for a in grid for b in grid) + 0.01


def test_ewc_holds_the_important_weights_and_lets_the_others_go(done):
    stage = final(done, "ewc")
    importance = load_file(done.store.location(stage.importance).path / ewc.IMPORTANCE)

    def moved(method):
        before, after = (
            dict(Model(each.source(done.store), "en", "de").network.named_parameters())
            for each in (stage.parent, final(done, method))
        )
        plain = {name: (after[name] - before[name]).detach() for name in before}
        return squared({k: v * importance[k].sqrt() for k, v in plain.items()}) / squared(plain)

    assert moved("ewc") < 0.6 * min(moved("l2"), moved("finetune"))


def test_the_fisher_information_is_that_of_transformers_gradients(load_model):
    model, squares = load_model("t5"), Counter()
    ours = ewc.fisher(model.network, model.tokenizer.examples(PAIRS[:3]), torch.float32)
    weights = dict(model.network.named_parameters())
    for pair in PAIRS[:3]:
        forced = tiny_models.forced_logits(
            "t5", model.pretrained, model.tokenizer.pretrained, [pair]
        )
        total = torch.nn.functional.cross_entropy(*forced, reduction="sum")
        for name, each in zip(
            weights, torch.autograd.grad(total, [*weights.values()]), strict=True
        ):
            squares[name] += each**2
    mean = torch.cat([each.flatten() for each in squares.values()]).mean()
    expected = {name: each / mean for name, each in squares.items()}
    torch.testing.assert_close(ours, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("weighted", [False, True])
def test_drift_has_autograds_value_and_gradient_once_a_step(load_model, weighted):
    network = load_model("t5").network
    named = dict(network.named_parameters())
    scales = {k: torch.rand_like(v) if weighted else 1 for k, v in named.items()}
    before = {name: each.detach().clone() for name, each in named.items()}
    drift = Drift(network, 0.3, scales if weighted else None)
    for each in named.values():
        each.detach().add_(torch.randn_like(each))
    ours = sum(SummedLoss(network, [drift])(0, batch)["total"] for batch in range(3))
    theirs = 0.3 * sum((scales[k] * (v - before[k]) ** 2).sum() for k, v in named.items())
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(x, [*named.values()]) for x in (ours, theirs)))


def test_tkd_stays_near_its_teacher_on_the_new_domains_pairs(done):
    teacher = final(done, "tkd").parent
    held, free = (divergence(done, teacher, final(done, x), NEW.train) for x in ("tkd", "finetune"))
    assert held < 0.5 * free


def test_lfr_stays_inside_a_region_that_finetuning_leaves(done):
    stage = final(done, "lfr")
    room = moves(done, stage.search)

    def outside(method):
        moved = moves(done, final(done, method))
        return sum(
            ((moved[k] < v.clamp(max=0)) | (moved[k] > v.clamp(min=0))).sum()
            for k, v in room.items()
        )

    assert outside("lfr") == 0 < outside("finetune")
    for name, each in room.items():
        frozen = any(word in name for word in ("norm", "embed", "shared", "final_logits"))
        assert each.any() != frozen or "k_proj.bias" in name


def test_the_lfr_search_rewards_moving_and_ignores_the_references(load_model):
    model = load_model("t5")
    batches = Batches(model.tokenizer.examples(PAIRS), TrainSettings(dropout=0.1), 0)
    terms = lfr.search_objective(Student(model, batches), 3.0).terms
    free = [each for each in model.network.parameters() if each.requires_grad]
    for each in free:
        each.detach().add_(0.1)
    found = SummedLoss(model.network, terms)(0, 0)
    assert set(found) == {"total", "distillation", "drift"}
    assert found["total"].item() == pytest.approx(found["distillation"].item() - 3 * 0.1**2)


@pytest.mark.parametrize("method", ["scd", "no-cco", "vcl"])
def test_distillation_keeps_scd_near_its_teacher_on_old_text(done, method):
    stage = final(done, method)
    pairs = taught(done, stage.caches[0][0])
    held, free = (
        divergence(done, stage.parent, x, pairs) for x in (stage, final(done, "finetune"))
    )
    assert held < 0.5 * free
    assert ("contrastive" in stage.losses(done.store)[0]) == (method != "no-cco")


def test_the_contrastive_term_alone_tells_the_teacher_from_the_new_domains_model(done):
    stage = final(done, "no-kd")
    cache = stage.caches[0][0]
    pairs = taught(done, cache)

    def features(weights):
        translator = Translator(Model(weights.source(done.store), "en", "de"), "fp32")
        return sentence_features(translator.states(translator.tokenizer.examples(pairs)), "mean")

    teacher, rival = features(stage.parent), features(cache.new_domain.weights)
    held, free = (
        contrastive(features(each), teacher, rival, 0.1).mean()
        for each in (stage, final(done, "finetune"))
    )
    assert held < 0.9 * free
    assert "distillation" not in stage.losses(done.store)[0]


def test_scd_plus_stays_near_the_base_model_and_near_each_domains_own_stage(done):
    stage = final(done, "scd-plus")
    for (buffer,) in stage.buffers:
        teacher, pairs = buffer.taught.system.weights, taught(done, buffer)
        held, free = (divergence(done, teacher, x, pairs) for x in (stage, final(done, "finetune")))
        assert held < 0.4 * free


def test_a_buffer_holds_the_likeliest_tokens_as_transformers_has_them(load_model, tmp_path):
    model = load_model("mbart")
    DistillationBuffer.prepare(
        model.tokenizer.examples(PAIRS[:30]), Translator(model, "fp32")
    ).save(tmp_path / "memory")
    buffer = DistillationBuffer.load(
        [ExampleFile(Location(tmp_path / "memory"), "en", "de")], model.tokenizer
    )
    logits, _ = tiny_models.forced_logits(
        "mbart", model.pretrained, model.tokenizer.pretrained, PAIRS[:30]
    )
    theirs, tokens = logits.detach().softmax(-1), torch.cat(buffer.likeliest).long()
    assert buffer.examples == model.tokenizer.examples(PAIRS[:30])
    for expected in (theirs.gather(1, tokens), theirs.topk(KEPT_TOKENS).values):
        torch.testing.assert_close(torch.cat(buffer.probabilities), expected)

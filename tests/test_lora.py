import json

import peft
import pytest
import torch
from safetensors.torch import load_file

import adaptmt
import in_process
import tiny_decoders
import tiny_models
from adaptmt.errors import AdaptmtError
from adaptmt.models.lora import Factors
from adaptmt.models.model import Model
from adaptmt.models.network import frozen_copy
from adaptmt.models.source import ModelSource
from in_process import final
from test_models import logits_of
from tiny_models import PAIRS, SOURCES

SEQUENTIAL = ["finetune", "replay", "l2", "ewc", "tkd", "lfr", "scd", "scd-plus"]


def kit(name):
    return tiny_decoders if name in tiny_decoders.KINDS else tiny_models


def loaded(folder, *rank):
    return Model(ModelSource.find(str(folder)), "en", "de", *rank)


def moved(model):
    with torch.no_grad():
        for each in model.parameters():
            each += 0.1 * torch.randn_like(each) * each.requires_grad
    return model


def made_by_peft(name, base, folder, **options):
    torch.manual_seed(0)
    model, tokenizer = kit(name).load(base)
    options = {"r": 3, "lora_alpha": 7, "target_modules": ["q_proj", "v_proj"]} | options
    moved(adapted := peft.get_peft_model(model, peft.LoraConfig(**options))).save_pretrained(folder)
    return adapted.eval(), tokenizer


@pytest.mark.parametrize("name", ["marian", "mbart", "nllb", "fsmt", "flan-t5", "qwen2", "gemma3"])
def test_peft_loads_our_adapter_with_the_same_logits_and_gradients(name, model_folder, tmp_path):
    moved((model := loaded(model_folder(name), 4)).network)
    model.save(tmp_path)
    assert {x.name for x in tmp_path.iterdir()} == {
        "adapter_config.json",
        "adapter_model.safetensors",
    }
    base, tokenizer = kit(name).load(model_folder(name))
    theirs = peft.PeftModel.from_pretrained(base, tmp_path, is_trainable=True).get_base_model()
    results = (
        logits_of(model, PAIRS[:3]),
        kit(name).forced_logits(name, theirs.eval(), tokenizer, PAIRS[:3]),
    )
    for each in (results[1], logits_of(loaded(tmp_path), PAIRS[:3])):
        torch.testing.assert_close(results[0], each, atol=2e-4, rtol=1e-4)
    for logits, labels in results:
        torch.nn.functional.cross_entropy(logits, labels).backward()
    for layer, factors in model.lora.items():
        expected = [
            getattr(theirs.get_submodule(layer), f"lora_{x}").default.weight.grad for x in "AB"
        ]
        torch.testing.assert_close([x.grad for x in factors], expected, atol=1e-4, rtol=1e-3)
    assert len(model.network.trained) == 2 * len(model.lora)


@pytest.mark.parametrize("options", [{}, {"use_rslora": True, "rank_pattern": {"v_proj": 5}}])
def test_an_adapter_of_pefts_is_merged_or_trained_on(options, model_folder, tmp_path):
    theirs, tokenizer = made_by_peft("llama", model_folder("llama"), tmp_path, **options)
    expected = tiny_decoders.forced_logits("llama", theirs, tokenizer, PAIRS[:3])
    for rank in (None, 2, 8):
        found = logits_of(loaded(tmp_path, rank), PAIRS[:3])
        torch.testing.assert_close(found, expected, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"use_dora": True}, "lora_magnitude_vector.* is no LoRA factor"),
        ({"modules_to_save": ["lm_head"]}, "lm_head.weight, which is no LoRA factor"),
        ({"init_lora_weights": "pissa"}, "pissa, has changed the frozen weights"),
        ({"alpha_pattern": {"v_proj": 1}}, "alpha_pattern are not supported"),
    ],
)
def test_an_adapter_that_is_more_than_lora_is_refused(options, message, model_folder, tmp_path):
    made_by_peft("llama", model_folder("llama"), tmp_path, **options)
    with pytest.raises(AdaptmtError, match=message):
        loaded(tmp_path)


def test_an_adapter_is_refused_if_its_model_has_changed_or_gone(model_folder, tmp_path):
    base, adapter = model_folder("t5").copy(tmp_path / "base"), tmp_path / "adapter"
    loaded(base, 2).save(adapter)
    moved((other := loaded(base)).network)
    other.save(tmp_path / "other")
    (tmp_path / "other/model.safetensors").replace(base / "model.safetensors")
    with pytest.raises(AdaptmtError, match="base has changed since the adapter"):
        loaded(adapter)
    base.rename(tmp_path / "moved")
    with pytest.raises(AdaptmtError, match=r"needs its model.*Set base_model_name_or_path"):
        loaded(adapter)


def test_a_merged_adapter_does_not_depend_on_the_order_of_a_sum():
    torch.manual_seed(0)
    down, up, order = torch.randn(64, 300), torch.randn(200, 64), torch.randperm(64)
    product = Factors(down, up).product()
    assert torch.equal(product, Factors(down[order], up[:, order]).product())
    torch.testing.assert_close(product, up @ down, atol=1e-4, rtol=0)


def test_a_teacher_shares_the_frozen_weights_and_copies_the_adapter(model_folder):
    student = loaded(model_folder("qwen2"), 2).network
    teacher = frozen_copy(student, student.device, torch.float32)
    for name, weight in student.named_parameters():
        assert (teacher.get_parameter(name).data_ptr() == weight.data_ptr()) != weight.requires_grad


@pytest.fixture(scope="module")
def job(model_folder, tmp_path_factory, unchecked):
    output, methods = tmp_path_factory.mktemp("lora"), ",".join([*SEQUENTIAL, "merge", "adapter"])
    keys = [f"model={model_folder('qwen2')}", "lora.rank=2", "prompt=In {tgt}: {source}"]
    keys += ["domains=[recipes,tenancy]", "eval.stages=last", "merge.steps=2", "eval.limit=2"]
    return in_process.run(*keys, f"methods=[base,{methods}]", f"output={output}"), keys


def test_each_method_stores_only_an_adapter_of_its_own(job):
    done, adapters = job[0], []
    for method in [*SEQUENTIAL, "merge"]:
        folder = final(done, method).source(done.store).all_files()
        assert not (folder / "model.safetensors").exists()
        rank = json.loads((folder / "adapter_config.json").read_text())["r"]
        assert rank == (4 if method == "merge" else 2)
        adapters.append(
            sum(x.sum() for x in load_file(folder / "adapter_model.safetensors").values())
        )
    assert len(set(map(float, adapters))) == len(adapters)


def test_merge_adds_up_the_adapters_with_its_coefficients(job, model_folder):
    done, base = job[0], loaded(model_folder("qwen2")).network
    merged = final(done, "merge")
    shares, steps = done.store.summary(merged)["coefficients"], (merged, *merged.singles)
    ours, *singles = (loaded(each.source(done.store).name).network for each in steps)
    for name, before in base.named_parameters():
        changes = (
            x * (y.get_parameter(name) - before) for x, y in zip(shares, singles, strict=True)
        )
        torch.testing.assert_close(ours.get_parameter(name), before + sum(changes))


def test_a_later_job_continues_the_adapter_as_one_job_would(job, tmp_path):
    done, keys = job
    first = in_process.run(*keys, "methods=[scd-plus]", "domains=[recipes]", f"output={tmp_path}/a")
    later = [*keys, "methods=[scd-plus]", "domains=[tenancy]", f"continues={first.output}"]
    second = in_process.run(*later, f"output={tmp_path}/b")
    both = (loaded(final(x, "scd-plus").source(x.store).name) for x in (done, second))
    assert len({each.fingerprint for each in both}) == 1


@pytest.mark.parametrize("adapter", [False, True], ids=["merged", "adapter"])
def test_an_exports_readme_translates_as_we_do(adapter, job, tmp_path):
    settings = {"precision": "fp32", "beam": 2, "max_length_ratio": 30}
    ours = adaptmt.load(job[0].output, method="finetune", **settings)
    adaptmt.export(ours, tmp_path / "export", adapter=adapter)
    assert (tmp_path / "export/model.safetensors").exists() != adapter
    code = (tmp_path / "export/README.md").read_text().split("```")[1].removeprefix("python")
    exec(code, theirs := {})
    expected = ours._adapted.translator.translate(SOURCES[:2], ours.package.decode)
    assert [theirs["translate"](tmp_path / "export", each) for each in SOURCES[:2]] == expected
    assert adaptmt.load(tmp_path / "export").translate(SOURCES[:2]) == ours.translate(SOURCES[:2])


def test_base_is_loaded_with_the_jobs_prompt(job):
    base = adaptmt.load(job[0].output, method="base")
    assert base.package.model.template() == "In {tgt}: {source}"
    with pytest.raises(AdaptmtError, match="has no LoRA adapter"):
        adaptmt.export(base, job[0].output / "export", adapter=True)

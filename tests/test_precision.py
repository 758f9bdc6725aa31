from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import adaptmt
from adaptmt.decoding import precision
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.errors import AdaptmtError
from adaptmt.methods.shared.system import Pretrained, System
from adaptmt.models.int8 import Int8Linear, largest_weight
from adaptmt.models.layers import Head, project
from adaptmt.models.model import Model
from adaptmt.models.source import ModelSource
from adaptmt.storage.location import Location
from adaptmt.workflow.artifacts import ArtifactStore

CPU = torch.device("cpu")
needs_int8 = pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx2"), reason="needs AVX2")


def to_nearest_step(x, largest=127):
    steps = x.abs().amax(1, keepdim=True).clamp(min=1e-20) / largest
    return (x / steps).round() * steps


@needs_int8
@given(st.integers(0, 1000), st.integers(1, 40), st.integers(1, 90), st.booleans())
def test_int8_is_the_product_of_rounded_rows(seed, rows, width, bias):
    torch.manual_seed(seed)
    layer = nn.Linear(width, 24, bias).requires_grad_(False)
    x = torch.randn(rows, width) * 10 ** torch.randn(rows, 1)
    x[0] *= seed % 2  # a row of zeros has no scale
    weight = to_nearest_step(layer.weight, largest_weight())
    expected = nn.functional.linear(to_nearest_step(x), weight, layer.bias)
    room = 1e-3 * x.abs().amax(1, keepdim=True) + 1e-6  # for a tie that rounds the other way
    assert ((project(Int8Linear(layer.weight, layer.bias), x) - expected).abs() <= room).all()


@needs_int8
def test_a_rows_rounding_does_not_depend_on_its_batch():
    torch.manual_seed(0)
    layer, x = Int8Linear(torch.randn(32, 64)), torch.randn(9, 64) * torch.arange(1, 10)[:, None]
    assert torch.equal(project(layer, x)[:1], project(layer, x[:1]))


@needs_int8
@torch.no_grad()
def test_a_huge_dimension_that_tells_no_tokens_apart_does_not_blur_the_others():
    torch.manual_seed(0)
    head, states = Head(nn.Linear(64, 300, bias=False), 2.0, torch.randn(300)), torch.randn(20, 64)
    head.output.weight[:, 0] = 1 + 1e-4 * torch.randn(300)
    states[:, 0] = 200
    rounded, exact = (each(states).log_softmax(-1) for each in (head.in_int8(), head))
    torch.testing.assert_close(rounded, exact, atol=0.15, rtol=0)


@needs_int8
def test_a_rotation_saves_the_inputs_beside_a_huge_one():
    torch.manual_seed(0)
    weight, x = torch.randn(40, 96), torch.randn(20, 96)
    x[:, 5], weight[:, 5] = 100, 0
    errors = [
        (project(Int8Linear(weight, None, each), x) - x @ weight.T).norm() for each in (True, False)
    ]
    assert errors[0] < 0.8 * errors[1]


@needs_int8
def test_automatic_int8_gives_way_if_it_spoils_a_model(model_folder, tmp_path, caplog, monkeypatch):
    def dtype_of(folder, **settings):
        translator = adaptmt.load(folder, "en", "de", **settings)._adapted.translator
        return translator.network.head.output.weight.dtype

    assert dtype_of(model_folder("marian")) == torch.int8
    model = Model(ModelSource(str(model_folder("marian"))), "en", "de")
    with torch.no_grad():  # an outlier that changes nothing in floats
        for layer in model.pretrained.model.decoder.layers:
            layer.fc1.bias[0], layer.fc2.weight[:, 0] = 1e5, 0
    model.save(tmp_path)
    assert dtype_of(tmp_path).is_floating_point and "int8 spoils model" in caplog.text
    assert dtype_of(tmp_path, precision="int8") == torch.int8
    monkeypatch.delattr("adaptmt.decoding.load_check.parallel_names")  # the verdict is kept
    assert dtype_of(tmp_path).is_floating_point


@pytest.mark.parametrize("name", ["mbart", "gemma2"])
def test_a_model_that_transformers_computes_otherwise_is_refused(
    name, model_folder, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        "adaptmt.models.layers.Head.forward", lambda head, x: 2 * project(head.output, x)
    )
    with pytest.raises(AdaptmtError, match="does not compute as transformers does"):
        adaptmt.load(model_folder(name).copy(tmp_path / name), "en", "de")


@pytest.mark.parametrize(
    ("avx2", "bf16", "decoding", "training"),
    [
        (True, True, torch.int8, torch.bfloat16),
        (True, False, torch.int8, torch.float32),
        (False, False, torch.float32, torch.float32),
    ],
)
def test_auto_follows_the_processor(avx2, bf16, decoding, training, monkeypatch):
    capabilities = {"avx2": avx2, "avx512_bf16": bf16}
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    assert precision.decoding_dtype("auto", CPU) == decoding
    assert precision.compute_dtype("auto", CPU) == training


def test_int8_is_refused_where_it_would_be_wrong(monkeypatch):
    with pytest.raises(AdaptmtError, match="int8 needs"):
        precision.decoding_dtype("int8", torch.device("cuda"))
    monkeypatch.setattr(
        torch.cpu, "get_capabilities", lambda: {"architecture": "arm64", "bf16": True}
    )
    with pytest.raises(AdaptmtError, match="int8 needs"):
        precision.decoding_dtype("int8", CPU)


def test_soft_targets_are_made_in_floats_and_auto_follows_the_output(model_folder, tmp_path):
    weights = Pretrained("t5", ModelSource(str(model_folder("t5"))))
    system, store = System(weights, "en", "de", DecodeSettings()), ArtifactStore(Location(tmp_path))
    assert system.engine(store).float_translator.network.head.output.weight.is_floating_point()
    store.resolved = {"decoding": "bf16", "training": "bf16"}
    assert system.engine(store).translator.network.head.output.weight.dtype == torch.bfloat16
    exact = replace(system, decode=DecodeSettings(precision="fp32")).engine(store)
    assert exact.float_translator is exact.translator

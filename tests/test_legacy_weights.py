"""Models whose only weights are in the format that torch wrote before 1.6."""

import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tiny_models
from adaptmt.errors import AdaptmtError
from adaptmt.models.legacy_weights import STORAGE_TYPES, read_legacy
from adaptmt.models.model import Model
from adaptmt.models.source import ModelSource


def save_legacy(weights, path):
    torch.save(weights, path, _use_new_zipfile_serialization=False)


def legacy_copy(original, folder):
    original.copy(folder)
    save_legacy(tiny_models.load(original)[0].state_dict(), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    return folder


def load(folder):
    return Model(ModelSource.find(str(folder)), "en", "de")


def test_it_is_the_same_model_as_in_safetensors(family, load_model, model_folder, tmp_path):
    model, expected = load(legacy_copy(model_folder(family), tmp_path / "old")), load_model(family)
    model.save(tmp_path / "saved")
    for each in (model, load(tmp_path / "saved")):
        torch.testing.assert_close(each.network.state_dict(), expected.network.state_dict())
        assert len([*each.network.parameters()]) == len([*expected.network.parameters()])  # ties
        assert each.fingerprint == expected.fingerprint
        assert (each.banned_tokens, each.forces_eos) == (
            expected.banned_tokens,
            expected.forces_eos,
        )


def test_the_oldest_models_ban_tokens_in_their_config(load_model, model_folder, tmp_path):
    folder = legacy_copy(model_folder("marian"), tmp_path / "old")
    config = json.loads((folder / "config.json").read_bytes())
    banned = load_model("marian").banned_tokens
    (folder / "config.json").write_text(json.dumps(config | {"bad_words_ids": [banned]}))
    (folder / "generation_config.json").unlink()
    model = load(folder)
    assert model.banned_tokens == banned != []
    assert model.forces_eos


@given(dtype=st.sampled_from([*STORAGE_TYPES.values()]), rows=st.integers(1, 5), data=st.data())
def test_views_of_one_storage_keep_their_values(tmp_path_factory, dtype, rows, data):
    whole, first = torch.arange(rows * 3).view(rows, 3).to(dtype), data.draw(st.integers(0, rows))
    weights = {"whole": whole, "turned": whole.T, "some": whole[first:, 1:], "none": torch.ones(0)}
    weights["parameter"] = torch.nn.Parameter(torch.ones(2), requires_grad=False)
    save_legacy(weights, path := tmp_path_factory.getbasetemp() / "views.bin")
    torch.testing.assert_close(read_legacy(path), weights, rtol=0, atol=0)


@pytest.mark.parametrize("kept", [0, 5, 100, 1000, -2000, -1])
def test_a_truncated_file_is_named_as_such(model_folder, kept, tmp_path):
    path = legacy_copy(model_folder("t5"), tmp_path / "old") / "pytorch_model.bin"
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(AdaptmtError, match="cannot load its weights: the file ends early"):
        load(path.parent)


def test_a_file_that_holds_no_weights_is_refused(model_folder, tmp_path):
    path = legacy_copy(model_folder("t5"), tmp_path / "old") / "pytorch_model.bin"
    save_legacy({"model": {"weight": torch.ones(2)}, "epoch": 3}, path)
    with pytest.raises(AdaptmtError, match="holds more than tensors"):
        load(path.parent)
    path.write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(AdaptmtError, match=r"pytorch_model\.bin is not a file of torch"):
        load(path.parent)

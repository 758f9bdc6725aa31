"""LoRA (Hu et al., 2022): a frozen matrix plus the product of two thin ones, in PEFT's files."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional

from adaptmt.errors import require
from adaptmt.models.source import ADAPTER_CONFIG, ADAPTER_FILES, ModelSource
from adaptmt.storage.files import read_json, write_json
from adaptmt.storage.paths import exists

KEY = re.compile(r"base_model\.model\.(.+)\.lora_([AB])\.weight")
# With these, or with a start such as PiSSA's, an adapter is more than the sum that is made here.
OTHER_KINDS = "alpha_pattern", "alora_invocation_tokens", "layer_replication", "use_qalora"
PLAIN_STARTS = True, False, "gaussian", "eva", "orthogonal"
EXACT_BITS = 21  # a double holds any sum of 2,048 products of such numbers


class Factors(NamedTuple):
    """A matrix changes by `up @ down`. Any scale is a part of `up`."""

    down: Tensor  # [rank, inputs]
    up: Tensor  # [outputs, rank]

    @classmethod
    def none_for(cls, layer: nn.Linear) -> "Factors":
        return cls(torch.empty(0, layer.in_features), torch.empty(layer.out_features, 0))

    def widened(self, rank: int, generator: torch.Generator) -> "Factors":
        """Return the same change with at least this rank. The new rows start as PEFT's do."""
        more, inputs = max(rank - len(self.down), 0), self.down.size(1)
        rows = (2 * torch.rand(more, inputs, generator=generator) - 1) / math.sqrt(inputs)
        return Factors(torch.cat([self.down, rows]), functional.pad(self.up, (0, more)))

    def product(self) -> Tensor:
        """It is exact, so that every machine gets the same weights, as a datastore requires."""
        return (_in_fixed_point(self.up) @ _in_fixed_point(self.down)).float()


class LoraLinear(nn.Linear):
    def __init__(self, layer: Any, factors: Factors) -> None:
        super().__init__(layer.in_features, layer.out_features, device="meta")
        self.weight, self.bias = layer.weight, layer.bias
        self.down, self.up = map(nn.Parameter, factors)

    def forward(self, x: Tensor) -> Tensor:
        return torch.addmm(super().forward(x), functional.linear(x, self.down), self.up.T)


def attach(pretrained: nn.Module, factors: Mapping[str, Factors]) -> None:
    """Freeze a Hugging Face model, and give the layers of these names their factors to train."""
    pretrained.requires_grad_(False)
    for name, each in factors.items():
        pretrained.set_submodule(name, LoraLinear(pretrained.get_submodule(name), each))


def read_adapter(folder: Path, layers: Mapping[str, nn.Linear]) -> dict[str, Factors]:
    """Return the factors of those of a model's `layers` that a PEFT folder changes."""
    config, (safetensors, pickled) = read_json(folder / ADAPTER_CONFIG), ADAPTER_FILES
    require(config.get("peft_type") == "LORA", f"it is {config.get('peft_type')}, and not LoRA.")
    start = config.get("init_lora_weights", True)
    require(start in PLAIN_STARTS, f"its start, {start}, has changed the frozen weights too.")
    for key in OTHER_KINDS:
        require(not config.get(key), f"adapters with {key} are not supported.")
    is_safe = exists(folder / safetensors)
    tensors = (
        load_file(folder / safetensors)
        if is_safe
        else torch.load(folder / pickled, "cpu", weights_only=True)
    )
    found: dict[str, dict[str, Tensor]] = {}
    for key, tensor in tensors.items():
        name, side = named.groups() if (named := KEY.fullmatch(key)) else ("", "")
        require(name in layers, f"it has {key}, which is no LoRA factor of a block's layer.")
        found.setdefault(name, {})[side] = tensor.float()
    return {name: _factors(name, each, layers[name], config) for name, each in found.items()}


def _factors(name: str, sides: Mapping[str, Tensor], layer: nn.Linear, config: dict) -> Factors:
    rank = len(sides.get("A", ()))
    shapes = {"A": (rank, layer.in_features), "B": (layer.out_features, rank)}
    require({k: x.shape for k, x in sides.items()} == shapes, f"{name} does not fit its model.")
    scale = config.get("lora_alpha", 8) / (math.sqrt(rank) if config.get("use_rslora") else rank)
    return Factors(sides["A"], sides["B"] * scale)


def write_adapter(
    folder: Path, factors: Mapping[str, Factors], base: ModelSource, is_decoder_only: bool
) -> None:
    """All the factors have one rank."""
    rank = len(next(iter(factors.values())).down)
    tensors = {
        f"base_model.model.{name}.lora_{side}.weight": tensor.detach().cpu().contiguous()
        for name, each in factors.items()
        for side, tensor in zip("AB", each, strict=True)
    }
    folder.mkdir(parents=True, exist_ok=True)
    save_file(tensors, folder / ADAPTER_FILES[0], {"format": "pt"})
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM" if is_decoder_only else "SEQ_2_SEQ_LM",
        "base_model_name_or_path": base.name,
        "revision": base.identity(),
        "r": rank,
        "lora_alpha": rank,
        "target_modules": sorted(factors),
    }
    write_json(folder / ADAPTER_CONFIG, config)


def _in_fixed_point(x: Tensor) -> Tensor:
    step = 2.0 ** (math.frexp(float(x.abs().max()))[1] - EXACT_BITS)
    return (x.double() / step).round() * step

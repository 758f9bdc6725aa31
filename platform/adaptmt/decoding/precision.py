"""The device and number format to compute in."""

from typing import Literal

import torch

from adaptmt.errors import require

Precision = Literal["auto", "fp32", "bf16"]
DecodePrecision = Literal["auto", "fp32", "bf16", "int8"]


def default_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")


def compute_dtype(precision: DecodePrecision, device: torch.device) -> torch.dtype:
    """`auto` is bf16 only where the hardware has it: emulated, it is slower than fp32."""
    return torch.bfloat16 if in_floats(precision, device) == "bf16" else torch.float32


def in_floats(precision: DecodePrecision, device: torch.device) -> Precision:
    """Return the precision for work that integers would spoil."""
    if precision in ("auto", "int8"):
        return "bf16" if _has_bf16(device) else "fp32"
    return precision


def decoding_dtype(precision: DecodePrecision, device: torch.device) -> torch.dtype:
    has_int8 = device.type == "cpu" and _cpu_has("avx2")
    require(has_int8 or precision != "int8", "precision int8 needs an x86 CPU with AVX2.")
    if has_int8 and precision in ("auto", "int8"):
        return torch.int8
    return compute_dtype(precision, device)


def native_precisions(device: torch.device) -> list[DecodePrecision]:
    """Return the precisions that a device computes in without emulation, fastest first."""
    has: dict[DecodePrecision, bool] = {"int8": decoding_dtype("auto", device) == torch.int8}
    has |= {"bf16": _has_bf16(device), "fp32": True}
    return [name for name, is_native in has.items() if is_native]


def _has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return _cpu_has("avx512_bf16")


def _cpu_has(instructions: str) -> bool:
    """An Arm processor does not list the instruction sets of x86."""
    return torch.cpu.get_capabilities().get(instructions, False)

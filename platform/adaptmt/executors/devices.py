"""Making a worker use the device that Ray reserved for it."""

import os

import torch

from adaptmt.errors import require


def use_device(has_gpu: bool) -> None:
    if has_gpu:
        require(torch.cuda.is_available(), why_no_gpu())
    else:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def why_no_gpu() -> str:
    """Return the message for a node that has a GPU which torch cannot use."""
    cause = f"is built for CUDA {torch.version.cuda}, which needs a driver at least that new"
    advice = "Update the driver, or install a torch that fits it"
    if not torch.version.cuda:
        cause, advice = "is built without CUDA", "Install a build with it"
    return (
        f"a node has a GPU that cannot be used: torch {torch.__version__} {cause}. {advice}, or "
        "ask for the CPU with resources.device=cpu or --device cpu."
    )

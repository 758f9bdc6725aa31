"""Transformer layers that borrow their weights from a Hugging Face model."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import islice
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

from adaptmt.models.int8 import Int8Linear

# Not cuDNN's, which makes a plan for each new shape, and nearly every batch has a new one.
GPU_ATTENTION = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]


def _attention_kernels(x: Tensor) -> AbstractContextManager[object]:
    return sdpa_kernel(GPU_ATTENTION) if x.is_cuda else nullcontext()


def project_each(layers: Sequence[nn.Module], x: Tensor) -> Sequence[Tensor]:
    """Matrices may be in reduced precision, while residuals and norms stay in fp32."""
    first: Any = layers[0]
    if isinstance(first, Int8Linear):  # which stands for them all
        return first.forward(x).split_with_sizes(first.widths, 1)
    reduced = x.to(first.weight.dtype)
    return [layer.forward(reduced) for layer in layers]


def project(layer: nn.Module, x: Tensor) -> Tensor:
    return layer.forward(x) if isinstance(layer, Int8Linear) else project_each([layer], x)[0]


def _dropped(owner: nn.Module, x: Tensor) -> Tensor:
    """A module's call is slow, even where it does nothing."""
    return owner.dropout(x) if owner.training else x  # type: ignore[operator]


class RmsNorm(nn.Module):
    """For inference on a CPU, where torch's own takes twice as long."""

    def __init__(self, norm: nn.RMSNorm) -> None:
        super().__init__()
        self._weight = norm.weight.detach().to("cpu", torch.float32, copy=True)
        self._epsilon, self._share = torch.tensor(norm.eps), 1 / len(self._weight)

    def forward(self, x: Tensor) -> Tensor:
        length = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
        scale = torch.addcmul(self._epsilon, length, length, value=self._share).rsqrt_()
        return (x * scale).mul_(self._weight)


def soft_capped(x: Tensor, cap: float | None) -> Tensor:
    return x if cap is None else cap * torch.tanh(x / cap)


class Attention(nn.Module):
    """With fewer heads of keys than of queries, it is grouped-query attention."""

    def __init__(
        self,
        projections: Sequence[nn.Linear],
        heads: int,
        scale: float,
        dropout: float,
        rotary: nn.Module | None = None,
        cap: float | None = None,
    ) -> None:
        """`rotary` turns queries and keys by their positions, and `cap` soft-caps the scores."""
        super().__init__()
        self.query, self.key, self.value, self.out = projections
        self.heads, self.size, self.scale = heads, self.out.in_features // heads, scale
        self.key_heads, self.rotary, self.cap = self.key.out_features // self.size, rotary, cap
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, context: "Context") -> Tensor:
        return project(self.out, context(self, x).flatten(-2))

    def queries(self, x: Tensor) -> Tensor:
        return self._by_head([self.query], x)[0]

    def keys_and_values(self, x: Tensor) -> list[Tensor]:
        return self._by_head([self.key, self.value], x)

    def queries_keys_and_values(self, x: Tensor, positions: Tensor) -> list[Tensor]:
        found = self._by_head([self.query, self.key, self.value], x)
        return [*self.rotary(*found[:2], positions), found[2]] if self.rotary else found

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor) -> Tensor:
        """All are [rows, heads, length, size]; the bias broadcasts over the scores."""
        if queries.is_cuda and self.cap is None:
            dropout, groups = self.dropout.p if self.training else 0.0, self.heads // self.key_heads
            bias = (bias.repeat(1, 1, groups, 1) if groups > 1 else bias).to(queries.dtype)
            return functional.scaled_dot_product_attention(
                self._grouped(queries), keys, values, bias, dropout, scale=self.scale
            ).reshape(queries.shape)
        # A CPU's fused kernel is made for long sequences, and is the slower way for sentences.
        weights = _dropped(self, self.weights(queries, keys, bias).to(values.dtype))
        return (self._grouped(weights) @ values).view(queries.shape)

    def weights(self, queries: Tensor, keys: Tensor, bias: Tensor) -> Tensor:
        products = self._grouped(queries).contiguous() @ keys.contiguous().mT
        products = soft_capped(products, self.cap and self.cap / self.scale)
        return bias.add(products.view(*queries.shape[:3], -1), alpha=self.scale).softmax(-1)

    def _grouped(self, x: Tensor) -> Tensor:
        """Make the heads that share their keys one head, so that no key has to be repeated."""
        return x.reshape(len(x), self.key_heads, -1, x.size(3))

    def _by_head(self, layers: Sequence[nn.Module], x: Tensor) -> list[Tensor]:
        return [each.view(*x.shape[:-1], -1, self.size) for each in project_each(layers, x)]


class Context(Protocol):
    """Decides what an attention layer looks at: whole sequences, or a cache while decoding."""

    def __call__(self, attention: Attention, x: Tensor) -> Tensor:
        """Turn [..., model] into [..., heads, size]."""


class FeedForward(nn.Module):
    def __init__(
        self,
        up: nn.Linear,
        down: nn.Linear,
        activation: Callable[[Tensor], Tensor],
        dropout: float,
        gated: nn.Linear | None = None,
    ) -> None:
        super().__init__()
        self.up, self.down, self.gated, self.activation = up, down, gated, activation
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        if self.gated is None:
            hidden = self.activation(project(self.up, x))
        else:
            gate, hidden = project_each([self.up, self.gated], x)
            hidden = self.activation(gate) * hidden
        return project(self.down, _dropped(self, hidden))


class Adapter(nn.Module):
    """The residual bottleneck of Bapna and Firat (2019). It starts out changing nothing."""

    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.down, self.up = nn.Linear(width, size), nn.Linear(size, width)
        nn.init.zeros_(self.up.weight)
        nn.init.zeros_(self.up.bias)

    def forward(self, x: Tensor) -> Tensor:
        return x + project(self.up, project(self.down, self.norm(x)).relu())


class Block(nn.Module):
    """Self-attention, cross-attention in a decoder, then a feed-forward layer."""

    def __init__(
        self,
        sublayers: Sequence[nn.Module],
        norms: Sequence[nn.Module],
        norm_first: bool,
        dropout: float,
        output_norms: Sequence[nn.Module] = (),
    ) -> None:
        """Gemma also has `output_norms`, for what each sublayer adds."""
        super().__init__()
        self.sublayers, self.norms = nn.ModuleList(sublayers), nn.ModuleList(norms)
        self.output_norms = nn.ModuleList(output_norms) if output_norms else None
        self.norm_first = norm_first
        self.dropout = nn.Dropout(dropout)
        self.adapter: nn.Module = nn.Identity()
        self.recomputes = False  # gradient checkpointing: the backward pass runs it again

    def forward(self, x: Tensor, contexts: Sequence[Context]) -> Tensor:
        if self.recomputes and torch.is_grad_enabled():
            return checkpoint(self._run_again, x, contexts, use_reentrant=False)
        return self._run(x, contexts)

    def _run_again(self, x: Tensor, contexts: Sequence[Context]) -> Tensor:
        with _attention_kernels(x):  # the backward pass is outside the stack's choice
            return self._run(x, contexts)

    def _run(self, x: Tensor, contexts: Sequence[Context]) -> Tensor:
        for index, (sublayer, norm) in enumerate(zip(self.sublayers, self.norms, strict=True)):
            context = contexts[index : index + 1]  # none is left for the feed-forward layer
            if self.output_norms:
                x = x + self.output_norms[index](sublayer(norm(x), *context).float())
            elif self.norm_first:
                x = x + _dropped(self, sublayer(norm(x), *context))
            else:
                x = norm(x + _dropped(self, sublayer(x, *context)))
        return self.adapter(x)


class Embedding(nn.Module):
    def __init__(
        self,
        tokens: nn.Embedding,
        scale: float = 1.0,
        positions: Tensor | None = None,
        first_position: int = 0,
    ) -> None:
        """`positions` is trained only if it is a parameter."""
        super().__init__()
        self.weight, self.padding = tokens.weight, tokens.padding_idx
        self.is_tied = False  # to the output layer
        self.scale, self.first_position = scale, first_position
        if positions is not None and not isinstance(positions, nn.Parameter):
            positions = nn.Buffer(positions, persistent=False)
        self.positions = positions

    def forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        # The output layer's gradient is dense, so a lookup need not clear a table for its own.
        sparse = self.is_tied and tokens.is_cpu
        x = functional.embedding(tokens, self.weight, self.padding, sparse=sparse)
        x = x.float() * self.scale
        if self.positions is None:
            return x
        return x + functional.embedding(positions + self.first_position, self.positions)


class Stack(nn.Module):
    """An encoder or a decoder."""

    def __init__(
        self,
        embedding: Sequence[nn.Module],
        blocks: Sequence[Block],
        final: nn.Module,
        relative_positions: nn.Module | None = None,
    ) -> None:
        """`embedding` is an Embedding and whatever follows it: a norm, dropout."""
        super().__init__()
        self.embedding, self.after_embedding = embedding[0], nn.Sequential(*embedding[1:])
        self.blocks, self.final = nn.ModuleList(blocks), final
        self.relative_positions = relative_positions

    def forward(
        self,
        tokens: Tensor,
        positions: Tensor,
        contexts: Sequence[Context],
        depth: int | None = None,
    ) -> Tensor:
        """With a `depth`, only that many blocks run."""
        x = self.after_embedding(self.embedding(tokens, positions))
        with _attention_kernels(x):
            for block in islice(self.blocks, depth):
                x = block(x, contexts)
        return self.final(x)

    def attention_layers(self, place: int) -> list[Attention]:
        """Return every block's self-attention (0) or cross-attention (1)."""
        return [block.sublayers[place] for block in self.blocks]  # type: ignore[index,misc]

    def position_bias(self, length: int, device: torch.device) -> Tensor:
        """Return [1, heads or 1, length, length], which is added to self-attention scores."""
        if self.relative_positions is None:
            return torch.zeros(1, 1, length, length, device=device)
        return self.relative_positions.compute_bias(length, length)  # type: ignore[operator]


class Head(nn.Module):
    """Final decoder states to logits, in the precision of the output layer."""

    def __init__(
        self,
        output: nn.Linear | Int8Linear,
        scale: float | Tensor = 1.0,
        bias: Tensor | None = None,
        cap: float | None = None,
    ) -> None:
        super().__init__()
        self.output, self.scale, self.cap = output, scale, cap
        # Most models store a bias of zeros, which would cost a pass over the vocabulary.
        self.bias = nn.Buffer(bias, persistent=False) if bias is not None and bias.any() else None

    def forward(self, states: Tensor) -> Tensor:
        logits = soft_capped(project(self.output, states * self.scale), self.cap)
        return logits if self.bias is None else logits + self.bias

    def in_int8(self, rotates: bool = False) -> "Head":
        """Its logits are shifted by a constant for each row, which no softmax sees.

        States are huge in a few dimensions where all tokens have nearly the same weight, and those
        would use up the integers' range. So each dimension is scaled by how much its weights vary.
        """
        weight = self.output.weight.detach().cpu()
        weight = weight - weight.mean(0) * (self.cap is None)  # a cap would see the shift
        spread = weight.square().mean(0).sqrt().clamp(min=1e-20)
        output = Int8Linear(weight.div_(spread), rotates=rotates)
        return Head(output, self.scale * spread, self.bias, self.cap)

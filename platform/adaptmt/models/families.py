"""Where each family keeps its layers, and how it is told the languages."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from torch import nn

from adaptmt.errors import AdaptmtError, require
from adaptmt.models import languages
from adaptmt.models.decoder_only import DecoderOnly, Rotary
from adaptmt.models.layers import Attention, Block, Embedding, FeedForward, Head, Stack
from adaptmt.models.network import EncoderDecoder, Network

MAX_CONTEXT = 1024  # tokens of a prompt and its translation together


def t5_network(model: Any) -> Network:
    config = model.config
    dropout = config.dropout_rate

    def attention(layer: Any) -> Attention:
        return Attention([layer.q, layer.k, layer.v, layer.o], config.num_heads, 1.0, dropout)

    def feed_forward(layer: Any) -> FeedForward:
        # T5's default is a tanh GELU spelt out in Python; torch fuses the same formula.
        activation = nn.GELU("tanh") if config.dense_act_fn == "gelu_new" else layer.act
        if config.is_gated_act:
            return FeedForward(layer.wi_0, layer.wo, activation, dropout, gated=layer.wi_1)
        return FeedForward(layer.wi, layer.wo, activation, dropout)

    def norm(layer: Any) -> nn.Module:
        fused = nn.RMSNorm(config.d_model, config.layer_norm_epsilon)
        fused.weight = layer.weight
        return fused

    def block(layers: Any) -> Block:
        sublayers = [
            attention(layers[0].SelfAttention),
            *(attention(layer.EncDecAttention) for layer in layers[1:-1]),
            feed_forward(layers[-1].DenseReluDense),
        ]
        return Block(sublayers, [norm(layer.layer_norm) for layer in layers], True, dropout)

    def stack(side: Any) -> Stack:
        return Stack(
            [Embedding(side.embed_tokens), nn.Dropout(dropout)],
            [block(each.layer) for each in side.block],
            nn.Sequential(norm(side.final_layer_norm), nn.Dropout(dropout)),
            relative_positions=side.block[0].layer[0].SelfAttention,
        )

    scale = config.d_model**-0.5 if config.scale_decoder_outputs else 1.0
    return EncoderDecoder(stack(model.encoder), stack(model.decoder), Head(model.lm_head, scale))


def bart_network(
    model: Any, norm_first: bool, positions: Callable[[Any], tuple[Any, int]]
) -> Network:
    """`positions` gives a side's table of positions and the row of the first one."""
    config = model.config

    def attention(layer: Any) -> Attention:
        projections = [layer.q_proj, layer.k_proj, layer.v_proj, layer.out_proj]
        heads = layer.embed_dim // layer.head_dim
        return Attention(projections, heads, layer.head_dim**-0.5, config.attention_dropout)

    def block(layer: Any) -> Block:
        names = [name for name in ("self_attn", "encoder_attn") if hasattr(layer, name)]
        sublayers = [
            *(attention(getattr(layer, name)) for name in names),
            FeedForward(layer.fc1, layer.fc2, layer.activation_fn, config.activation_dropout),
        ]
        norms = [getattr(layer, f"{name}_layer_norm") for name in (*names, "final")]
        return Block(sublayers, norms, norm_first, config.dropout)

    def stack(side: Any) -> Stack:
        scale = config.d_model**0.5 if config.scale_embedding else 1.0
        embedding = [
            Embedding(side.embed_tokens, scale, *positions(side.embed_positions)),
            getattr(side, "layernorm_embedding", nn.Identity()),
            nn.Dropout(config.dropout),
        ]
        final = getattr(side, "layer_norm", nn.Identity())
        return Stack(embedding, [block(layer) for layer in side.layers], final)

    encoder, decoder = model.model.encoder, model.model.decoder
    output = model.lm_head if hasattr(model, "lm_head") else decoder.output_projection
    head = Head(output, bias=getattr(model, "final_logits_bias", None))
    return EncoderDecoder(stack(encoder), stack(decoder), head)


def llama_network(model: Any, has_gemma_norms: bool = False) -> Network:
    """Mistral, Qwen and Gemma are Llama with a few more norms, biases and caps."""
    body, config = model.get_decoder(), model.config.get_text_config()
    dropout = config.attention_dropout

    def norm(layer: Any) -> nn.Module:
        if has_gemma_norms:  # they store each weight less one
            return layer
        fused = nn.RMSNorm(len(layer.weight), config.rms_norm_eps)
        fused.weight = layer.weight
        return fused

    @cache
    def tables(*layer_type: str) -> torch.Tensor:
        positions = torch.arange(context_length(config), device=model.device)[None]
        cosines, sines = (x[0] for x in body.rotary_emb(positions.float(), positions, *layer_type))
        sines[:, : sines.size(1) // 2] *= -1
        return torch.stack([cosines, sines], 1)[:, :, None]

    def attention(layer: Any) -> Attention:
        own = tables(layer.layer_type) if hasattr(body.rotary_emb, "layer_types") else tables()
        norms = [norm(getattr(layer, x)) for x in ("q_norm", "k_norm") if hasattr(layer, x)]
        projections = [layer.q_proj, layer.k_proj, layer.v_proj, layer.o_proj]
        cap = config.attn_logit_softcapping if config.model_type == "gemma2" else None
        heads = config.num_attention_heads
        return Attention(projections, heads, layer.scaling, dropout, Rotary(own, norms), cap)

    def block(layer: Any) -> Block:
        mlp = layer.mlp
        sublayers = [
            attention(layer.self_attn),
            FeedForward(mlp.gate_proj, mlp.down_proj, mlp.act_fn, 0.0, gated=mlp.up_proj),
        ]
        norms = [norm(layer.input_layernorm), norm(layer.post_attention_layernorm)]
        if not hasattr(layer, "pre_feedforward_layernorm"):
            return Block(sublayers, norms, True, 0.0)
        after = [norms.pop(), layer.post_feedforward_layernorm]
        return Block(sublayers, [*norms, layer.pre_feedforward_layernorm], True, 0.0, after)

    embedding = Embedding(body.embed_tokens, getattr(body.embed_tokens, "scalar_embed_scale", 1.0))
    stack = Stack([embedding], [block(each) for each in body.layers], norm(body.norm))
    cap = getattr(config, "final_logit_softcapping", None)
    return DecoderOnly(stack, Head(model.lm_head, cap=cap))


def context_length(config: Any) -> int:
    """Within a sliding window, all of a decoder-only model's layers see the same tokens."""
    window = getattr(config, "sliding_window", None) or MAX_CONTEXT
    return min(config.max_position_embeddings, window, MAX_CONTEXT)


@dataclass(frozen=True)
class Family:
    network: Callable[[Any], Network]
    signals: Callable[[Any, Any, str, str], languages.Signals] | None  # None takes a prompt
    rate: float  # the peak learning rate for fine-tuning a model of REFERENCE_WIDTH
    label_smoothing: float = 0.1  # as in its pretraining
    lora_factor: float = 10  # on the rate
    adapter_rate: float = 1e-3  # of bottleneck adapters


def _bart(norm_first: bool, positions: Callable[[Any], Any]) -> Callable[[Any], Network]:
    return partial(bart_network, norm_first=norm_first, positions=positions)


REFERENCE_WIDTH = 512
# Sinusoidal tables are detached. They are rebuilt on loading, so training them would be undone.
FAMILIES = {
    "marian": Family(_bart(False, lambda p: (p.weight.detach(), 0)), languages.marian, 1e-4),
    "mbart": Family(_bart(True, lambda p: (p.weight, p.offset)), languages.tagged, 6e-5),
    "m2m_100": Family(
        _bart(True, lambda p: (p.weights, p.padding_idx + 1)), languages.tagged, 1e-4
    ),
    "fsmt": Family(
        _bart(False, lambda p: (p.weight.detach(), p.padding_idx + 1)), languages.fsmt, 1e-4
    ),
    # T5's weights are some ten times the size of the others', and so adapters add to huge states.
    "t5": Family(
        t5_network, languages.t5, 1e-3, label_smoothing=0.0, lora_factor=3, adapter_rate=3e-2
    ),
    **dict.fromkeys(["llama", "mistral", "qwen2", "qwen3"], Family(llama_network, None, 1e-4, 0.0)),
    **dict.fromkeys(
        ["gemma", "gemma2", "gemma3", "gemma3_text"],
        Family(partial(llama_network, has_gemma_norms=True), None, 1e-4, 0.0),
    ),
}
# With any of these keys in its config, a model computes something other than its family does.
REFUSED = {
    "quantization_config": "its weights are quantised. Use the model that they were made from.",
    "use_bidirectional_attention": "it makes embeddings, and cannot write text.",
}


def family_of(config: Any) -> Family:
    if config.model_type not in FAMILIES:
        raise AdaptmtError(
            f"a {config.model_type!r} model is not supported. The families are Marian (OPUS-MT), "
            "mBART-50, M2M100 and NLLB, FSMT (WMT19), T5, Llama, Mistral, Qwen 2 and 3, and "
            "Gemma 1 to 3."
        )
    for key, fault in REFUSED.items():
        require(not any(getattr(x, key, None) for x in (config, config.get_text_config())), fault)
    has_own_code = "AutoModelForCausalLM" in (getattr(config, "auto_map", None) or ())
    require(not has_own_code, "it needs its own code, which is never run.")
    return FAMILIES[config.model_type]

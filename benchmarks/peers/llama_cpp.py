"""llama.cpp's server in Q8_0, with continuous batching. It has no beam search."""

import atexit
import json
import socket
import subprocess
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import gguf
import requests

from adaptmt.decoding.search import output_limit
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.models.model import Model
from adaptmt.models.source import ModelSource
from adaptmt.models.tokenizer import Tokenizer
from harness import cores

Q8 = gguf.GGMLQuantizationType.Q8_0


def convert(model: Model, file: str) -> None:
    """Write a Llama with a byte-level tokenizer. It will be given tokens, and no text."""
    config, tokenizer = model.pretrained.config, model.tokenizer.pretrained
    writer = gguf.GGUFWriter(file, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(range(config.vocab_size))))
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_token_merges([" ".join(each) for each in merges])
    writer.add_eos_token_id(model.tokenizer.eos)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.pretrained.named_parameters():
        weight, own = parameter.detach(), names.get_name(name, (".weight",))
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # it rotates neighbouring pairs
            weight = (
                weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
            )
        if weight.dim() == 2:
            writer.add_tensor(own, gguf.quantize(weight.numpy(), Q8), raw_dtype=Q8)
        else:
            writer.add_tensor(own, weight.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class LlamaCpp:
    def __init__(self, file: str, model: str, src: str, tgt: str, slots: int) -> None:
        self._tokenizer, self._slots = Tokenizer(ModelSource.find(model), src, tgt), slots
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        options = {"model": file, "port": port, "threads": cores(), "parallel": slots}
        options |= {"host": "127.0.0.1", "ctx-size": 1024 * slots, "cache-ram": 0}
        command = [str(each) for key, value in options.items() for each in (f"--{key}", value)]
        server = subprocess.Popen(["llama-server", "--log-disable", *command])
        atexit.register(server.terminate)
        self._url = f"http://127.0.0.1:{port}"
        while server.poll() is None and not self._is_ready():
            time.sleep(0.2)

    def translate(self, lines: Sequence[str], settings: DecodeSettings) -> list[str]:
        tokenizer = self._tokenizer

        def complete(source: list[int]) -> str:
            _, _, start, prefix = tokenizer.example(source, [])
            request = {"prompt": [*prefix, *source, *start], "stop": ["\n"], "return_tokens": True}
            request |= {"temperature": 0, "top_k": 1, "samplers": ["top_k"]}
            request["n_predict"] = output_limit(source, settings, tokenizer.max_target_tokens)
            answer = requests.post(f"{self._url}/completion", json=request, timeout=3600)
            return tokenizer.decode(answer.json()["tokens"])

        with ThreadPoolExecutor(self._slots) as pool:
            return list(pool.map(complete, tokenizer.encode_sources(lines)))

    def _is_ready(self) -> bool:
        with suppress(requests.ConnectionError):
            return requests.get(f"{self._url}/health", timeout=10).ok
        return False

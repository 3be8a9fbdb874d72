"""A real judge: llama.cpp's server on loopback, with a very small model. Only its protocol is of use."""

import contextlib
import json
from pathlib import Path

import gguf
import httpx
import numpy
from huggingface_hub import snapshot_download

from tests.programs import free_port, program
from tests.servers import running

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def weights(file):
    """Each tensor of a safetensors file. They are bfloat16, the upper half of a float32."""
    data = file.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    for name, tensor in json.loads(data[8:start]).items():
        if name != "__metadata__":
            first, last = (start + offset for offset in tensor["data_offsets"])
            halves = numpy.frombuffer(data[first:last], numpy.uint16)
            yield name, (halves.astype(numpy.uint32) << 16).view(numpy.float32).reshape(tensor["shape"])


def add_tokenizer(writer, source):
    tokenizer = json.loads((source / "tokenizer.json").read_text())
    vocabulary = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(vocabulary)
    writer.add_token_types([gguf.TokenType.CONTROL if one in special else gguf.TokenType.NORMAL for one in vocabulary])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_eos_token_id(vocabulary.index("<|im_end|>"))
    writer.add_chat_template(json.loads((source / "tokenizer_config.json").read_text())["chat_template"])


def convert(source, target):
    config = json.loads((source / "config.json").read_text())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    add_tokenizer(writer, source)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in weights(source / "model.safetensors"):
        # llama.cpp rotates neighbouring rows of each head, where the source pairs its two halves.
        if count := heads.get(name.split(".")[-2]):
            tensor = tensor.reshape(count, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        writer.add_tensor(names.get_name(name, [".weight"]), tensor.astype("f2" if tensor.ndim > 1 else "f4"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextlib.contextmanager
def llama_server(folder, context):
    """Yields the base of its API."""
    server, port, model = program("llama-server"), free_port(), folder / "model.gguf"
    convert(Path(snapshot_download(MODEL, allow_patterns=["config.json", "model.safetensors", "tokenizer*"])), model)

    def answers():
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}/health").is_success

    options = f"--host 127.0.0.1 --port {port} --ctx-size {context} --parallel 1 --threads 1 --offline --no-webui"
    with running([server, "--model", str(model), *options.split()], folder, answers):
        yield f"http://127.0.0.1:{port}/v1"
    model.unlink()

"""Writes a SmolLM2 model folder as a GGUF file, for tests against llama-server.

    python write_gguf.py MODEL_FOLDER OUT.gguf [LAYERS [F32]]

With LAYERS, only that many are kept. The result talks nonsense but runs much faster.
0 keeps all. Matrices are written as Q8_0, unless F32 follows.
"""

import json
import struct
import sys
from pathlib import Path

import gguf
import numpy


def read_bf16_tensors(path):
    data = path.read_bytes()
    (header_size,) = struct.unpack_from("<Q", data)
    header = json.loads(data[8 : 8 + header_size])
    header.pop("__metadata__", None)
    for name, entry in header.items():
        start, end = (8 + header_size + offset for offset in entry["data_offsets"])
        bits = numpy.frombuffer(data[start:end], numpy.uint16).astype(numpy.uint32) << 16
        yield name, bits.view(numpy.float32).reshape(entry["shape"])


def interleave_halves(weight, head_size):
    """llama.cpp rotates neighbouring channels, where transformers rotates a head's two halves."""
    rows = numpy.arange(len(weight)).reshape(-1, 2, head_size // 2)
    return weight[rows.transpose(0, 2, 1).ravel()]


def add_shape(writer, config, layers):
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(writer, folder):
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    control = {token["content"] for token in tokenizer["added_tokens"]}
    kinds = [gguf.TokenType.CONTROL if t in control else gguf.TokenType.NORMAL for t in tokens]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    writer.add_add_bos_token(False)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)


def main(source, out, layers=0, precision="Q8_0"):
    folder = Path(source)
    config = json.loads((folder / "config.json").read_text())
    layers = int(layers) or config["num_hidden_layers"]
    head_size = config["hidden_size"] // config["num_attention_heads"]
    writer = gguf.GGUFWriter(out, "llama")
    add_shape(writer, config, layers)
    add_tokenizer(writer, folder)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for name, values in read_bf16_tensors(folder / "model.safetensors"):
        gguf_name = names.get_name(name, try_suffixes=(".weight",))
        if gguf_name is None:
            continue
        if "q_proj" in name or "k_proj" in name:
            values = interleave_halves(values, head_size)
        if values.ndim == 1:
            writer.add_tensor(gguf_name, values)
        else:
            kind = gguf.GGMLQuantizationType[precision]
            writer.add_tensor(gguf_name, gguf.quantize(values, kind), raw_dtype=kind)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])

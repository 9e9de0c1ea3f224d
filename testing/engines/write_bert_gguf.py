"""Downloads a BERT embedding model or cross-encoder, and writes it as GGUF for llama-server.

    python write_bert_gguf.py MODEL OUT.gguf

It needs gguf, huggingface_hub and safetensors.
"""

import json
import sys
from pathlib import Path

import gguf
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

# The two layers that turn the first token's state into a score.
HEAD_NAMES = {"pooler.dense": "cls", "classifier": "cls.output"}


def read_json(model, name):
    return json.loads(Path(hf_hub_download(model, name)).read_text())


def add_shape(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_token_type_count(config["type_vocab_size"])
    writer.add_causal_attention(False)


def respelled(token):
    """llama.cpp marks the pieces that start a word, where BERT marks those that continue one."""
    return token[2:] if token.startswith("##") else f"\u2581{token}"


def add_tokenizer(writer, tokenizer):
    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    control = {token["content"] for token in tokenizer["added_tokens"]}
    kinds = [gguf.TokenType.CONTROL if t in control else gguf.TokenType.NORMAL for t in tokens]
    writer.add_tokenizer_model("bert")
    writer.add_token_list([t if t in control else respelled(t) for t in tokens])
    writer.add_token_types(kinds)
    writer.add_bos_token_id(vocabulary["[CLS]"])
    writer.add_eos_token_id(vocabulary["[SEP]"])
    writer.add_add_eos_token(True)
    writer.add_add_sep_token(False)


def main(model, out):
    config = read_json(model, "config.json")
    is_ranker = config["architectures"] == ["BertForSequenceClassification"]
    writer = gguf.GGUFWriter(out, "bert")
    add_shape(writer, config)
    writer.add_pooling_type(gguf.PoolingType.RANK if is_ranker else gguf.PoolingType.MEAN)
    add_tokenizer(writer, read_json(model, "tokenizer.json"))

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    for name, values in load_file(hf_hub_download(model, "model.safetensors")).items():
        layer, _, part = name.removeprefix("bert.").rpartition(".")
        if part == "position_ids" or (layer in HEAD_NAMES and not is_ranker):
            continue
        writer.add_tensor(f"{HEAD_NAMES.get(layer) or names.get_name(layer)}.{part}", values)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Downloads a model into a folder. Of a Llama-style one, it can keep only a part."""

import argparse
import json
import re
import shutil
import tempfile
from pathlib import Path

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from safetensors.torch import load_file, save_file
from torch import Tensor

WEIGHTS = "model.safetensors"
FILES = [
    WEIGHTS,
    "config.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
]
# The first is a decoder's. The others say how an embedding model pools.
OPTIONAL_FILES = ["generation_config.json", "modules.json", "1_Pooling/config.json"]


def is_kept(tensor_name: str, layer_count: int) -> bool:
    layer = re.match(r"model\.layers\.(\d+)\.", tensor_name)
    return layer is None or int(layer[1]) < layer_count


def cut_to_width(name: str, tensor: Tensor, width: int) -> Tensor:
    has_row_per_token = "embed_tokens" in name or "lm_head" in name
    rows = tensor if has_row_per_token else tensor[:width]
    return rows[..., :width].contiguous()


def keep_part(folder: Path, layer_count: int, is_thin: bool) -> None:
    config_path = folder / "config.json"
    config = json.loads(config_path.read_text())
    if not 1 <= layer_count <= config["num_hidden_layers"]:
        raise SystemExit(f"The layer count must be from 1 to {config['num_hidden_layers']}.")
    config["num_hidden_layers"] = layer_count

    tensors = load_file(folder / WEIGHTS)
    kept = {name: tensor for name, tensor in tensors.items() if is_kept(name, layer_count)}
    if is_thin:
        width = config["hidden_size"] // config["num_attention_heads"]
        kept = {name: cut_to_width(name, tensor, width) for name, tensor in kept.items()}
        config.update(hidden_size=width, intermediate_size=width)
        config.update(num_attention_heads=1, num_key_value_heads=1)

    config_path.write_text(json.dumps(config, indent=2))
    # The tensors are mapped from the old file, so it must not be overwritten in place.
    (folder / WEIGHTS).unlink()
    save_file(kept, folder / WEIGHTS, metadata={"format": "pt"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--layers", type=int)
    parser.add_argument("--thin", action="store_true", help="with --layers, keep one head's width")
    arguments = parser.parse_args()
    if arguments.folder.exists():
        return

    # The folder appears only when whole, because callers take its presence as proof of that.
    with tempfile.TemporaryDirectory(dir=arguments.folder.parent) as scratch:
        draft = Path(scratch, "model")
        draft.mkdir()
        # By name, because a hub's mirror may serve a repository's files without listing them.
        for name in FILES + OPTIONAL_FILES:
            try:
                source = hf_hub_download(arguments.model, name)
            except EntryNotFoundError:
                if name in FILES:
                    raise
                continue
            (draft / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(source, draft / name)
        if arguments.layers is not None:
            keep_part(draft, arguments.layers, arguments.thin)
        draft.rename(arguments.folder)


if __name__ == "__main__":
    main()

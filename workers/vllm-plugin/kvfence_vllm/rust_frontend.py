"""Makes `vllm serve` start its Rust frontend so that the gateway can fence it.

That frontend loads no plugin, so this works from the Python process that launches it.
"""

import argparse
import atexit
import copy
import functools
import importlib
import importlib.util
import inspect
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from vllm import envs
from vllm.entrypoints.cli.serve import ServeSubcommand
from vllm.transformers_utils.repo_utils import hf_api
from vllm.v1.utils import RustFrontendProcessManager

from kvfence_cache.refusal import CannotFence
from kvfence_vllm import carried_calls
from kvfence_vllm.routes import check_scheduler

SELECTION_MODULE = "vllm.entrypoints.launchers.frontend_selection"
"""It came with vLLM 0.36, as did the frontend's dry run."""
DRY_RUN_TIMEOUT_S = 120
FALLBACK_LOG_TEXT = "loading tokenizer with huggingface tokenizers"
USE_PYTHON = "Set VLLM_USE_RUST_FRONTEND=0"

TOKENIZER_FILES = ["*.json", "*.jinja"]
MARK = "\ufdd0kvfence chose this tokenizer\ufdd0"
ADDED_NORMALIZERS = [
    # It changes no text, but fastokens cannot load it.
    {"type": "Strip", "strip_left": False, "strip_right": False},
    # The gateway tokenizes the mark to see that this copy is in use. No text has noncharacters.
    {"type": "Replace", "pattern": {"String": MARK}, "content": "a"},
]


def install() -> None:
    has_selection = importlib.util.find_spec(SELECTION_MODULE) is not None
    if has_selection:
        _excuse_routes()
    _share_keys_with_engines()
    _replace_tokenizer(has_dry_run=has_selection)


def _excuse_routes() -> None:
    """vLLM refuses this frontend to any plugin that has routes. Ours can do without them."""
    selection: Any = importlib.import_module(SELECTION_MODULE)
    plugins_of = selection._third_party_plugins

    def without_our_routes(group: str) -> list[Any]:
        return [each for each in plugins_of(group) if each.module != check_scheduler.__module__]

    selection._third_party_plugins = without_our_routes


def _share_keys_with_engines() -> None:
    validate = ServeSubcommand.validate

    def validate_and_share(command: Any, args: argparse.Namespace) -> None:
        validate(command, args)
        if not envs.VLLM_USE_RUST_FRONTEND:
            return
        check_scheduler(args.scheduler_cls)
        keys = [key for key in args.api_key or [envs.VLLM_API_KEY] if key]
        # A node with no frontend cannot tell that the server has no key.
        if keys or not args.headless:
            carried_calls.accept_keys(keys or [""])

    ServeSubcommand.validate = validate_and_share


def _replace_tokenizer(has_dry_run: bool) -> None:
    """The frontend prefers fastokens, whose speed shows which words other callers have sent.

    Given a file that fastokens cannot load, it takes Hugging Face's tokenizer instead. That one
    keeps only the first words that it sees, and the gateway sends it made-up ones.
    """
    launch = RustFrontendProcessManager.__init__

    @functools.wraps(launch)
    def launch_with_copy(*args: Any, **kwargs: Any) -> None:
        call = inspect.signature(launch).bind(*args, **kwargs)
        model = call.arguments["model_config"]
        folder = copy_tokenizer(model.tokenizer, model.tokenizer_revision)
        if has_dry_run:
            check_fallback(call.arguments["binary_path"], model.model, folder)
        flags = call.arguments["args"] = copy.copy(call.arguments["args"])
        flags.tokenizer = str(folder)
        launch(*call.args, **call.kwargs)

    RustFrontendProcessManager.__init__ = launch_with_copy


def copy_tokenizer(name: str, revision: str | None) -> Path:
    source = Path(name)
    if not source.is_dir():
        download = hf_api().snapshot_download
        source = Path(download(name, revision=revision, allow_patterns=TOKENIZER_FILES))
    if not (source / "tokenizer.json").is_file():
        raise CannotFence(f"with the Rust frontend it needs a tokenizer.json. {USE_PYTHON}")

    folder = Path(tempfile.mkdtemp(prefix="kvfence-tokenizer-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    for pattern in TOKENIZER_FILES:
        for file in source.glob(pattern):
            shutil.copyfile(file, folder / file.name)

    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    own = [tokenizer["normalizer"]] if tokenizer.get("normalizer") else []
    tokenizer["normalizer"] = {"type": "Sequence", "normalizers": ADDED_NORMALIZERS + own}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return folder


def check_fallback(binary: str, model: str, tokenizer: Path) -> None:
    """A later fastokens may load the copy after all."""
    flags = json.dumps({"model_tag": model, "tokenizer": str(tokenizer)})
    run = subprocess.run(
        [binary, "frontend", "--dry-run", "--args-json", flags],
        env={**os.environ, "VLLM_LOGGING_LEVEL": "INFO", "RUST_LOG": "info"},
        capture_output=True,
        text=True,
        timeout=DRY_RUN_TIMEOUT_S,
        check=False,
    )
    if FALLBACK_LOG_TEXT not in run.stdout + run.stderr:
        raise CannotFence(f"its Rust frontend's tokenizer keeps every caller's words. {USE_PYTHON}")

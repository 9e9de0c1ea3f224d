"""Builds models from their configs with vLLM's own classes, and plans each one's KV cache.

    python plan_models.py OUTPUT_FOLDER CONFIG...

Writes `<config's name>.pickle` for each. The weights are on PyTorch's meta device, so they take no
memory. No GPU is used: vLLM's CUDA code is told that there is an H100, which decides the attention
back ends and so the block sizes. That choice lasts for a process, so the tests start this one.
"""

import json
import os
import pickle
import sys
import tempfile
import traceback
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock, patch

os.environ.update(VLLM_PLUGINS="", VLLM_LOGGING_LEVEL="ERROR", VLLM_NO_USAGE_STATS="1")
os.environ.update(HF_HUB_OFFLINE="1", VLLM_HOST_IP="127.0.0.1", GLOO_SOCKET_IFNAME="lo")

import torch

CACHE_BYTES = 40 * 2**30
MAX_TOKENS = 40_960
STEP_TOKENS = 8192
GPU = SimpleNamespace(
    name="NVIDIA H100", major=9, minor=0, total_memory=80 * 2**30, multi_processor_count=132
)
KERNEL_LIBRARIES = [
    "vllm._C_stable_libtorch",
    "vllm._moe_C_stable_libtorch",
    "vllm._flashmla_C",
    "vllm._flashmla_extension_C",
    "vllm._flashkda_C",
    "vllm.vllm_flash_attn._vllm_fa2_C",
    "vllm.vllm_flash_attn._vllm_fa3_C",
]
"""These need NVIDIA's driver to load, and none of their kernels runs here."""


class OnMeta(torch.overrides.TorchFunctionMode):
    """Some layers ask for their buffers on the GPU by name."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if str(kwargs.get("device")).startswith("cuda") or isinstance(kwargs.get("device"), int):
            kwargs["device"] = "meta"
        kwargs.pop("pin_memory", None)
        return function(*args, **kwargs)


class AnyKernel:
    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return MagicMock(name=name)


def pretend_there_is_a_gpu():
    for name in KERNEL_LIBRARIES:
        sys.modules[name] = MagicMock(__spec__=ModuleSpec(name, None))
    torch.ops._C = AnyKernel()
    torch.library.register_fake = lambda *_, **__: lambda function: function
    import vllm.platforms

    vllm.platforms.resolve_current_platform_cls_qualname = lambda: (
        "vllm.platforms.cuda.NonNvmlCudaPlatform"
    )
    torch.cuda.get_device_properties = lambda *_: GPU
    torch.cuda.get_device_capability = lambda *_: (GPU.major, GPU.minor)
    torch.cuda.current_device = torch.accelerator.current_device_index = lambda: 0
    torch.cuda.Stream = torch.cuda.Event = torch.Event = torch.Stream = MagicMock
    platform = type(vllm.platforms.current_platform)
    platform.device_count = classmethod(lambda _: 1)
    platform.is_pin_memory_available = classmethod(lambda _: False)
    platform.num_compute_units = classmethod(lambda *_: GPU.multi_processor_count)


def plan(path, folder):
    from vllm import distributed
    from vllm.config import set_current_vllm_config
    from vllm.engine.arg_utils import EngineArgs
    from vllm.model_executor.model_loader.utils import initialize_model
    from vllm.model_executor.models import registry
    from vllm.platforms import current_platform
    from vllm.triton_utils import triton
    from vllm.utils.torch_utils import set_default_torch_dtype
    from vllm.v1.core.kv_cache_utils import resolve_kv_cache_block_sizes
    from vllm.v1.engine.core import EngineCore
    from vllm.v1.worker.gpu.attn_utils import get_kv_cache_layer_configs
    from vllm.v1.worker.worker_base import WorkerBase

    # With no GPU driver, vLLM puts a placeholder in the place of Triton.
    triton.Config = lambda *_, **__: MagicMock(num_stages=1)
    torch.ops._flashkda_C = SimpleNamespace(get_workspace_size=lambda *_: 1)
    # It would import vLLM afresh to inspect each model class.
    registry._run_in_subprocess = lambda inspect: inspect()
    model = json.loads(path.read_text())
    # Code from a model's own repository is not at hand, and how weights are stored does not matter.
    for part in (model, model.get("text_config", {})):
        part.pop("auto_map", None)
        part.pop("quantization_config", None)
    Path(folder, "config.json").write_text(json.dumps(model))
    os.environ["VLLM_ALLOW_LONG_MAX_MODEL_LEN"] = "1"
    config = EngineArgs(
        model=folder,
        skip_tokenizer_init=True,
        language_model_only=True,
        enforce_eager=True,
        enable_prefix_caching=True,
        max_model_len=MAX_TOKENS,
        max_num_batched_tokens=STEP_TOKENS,
    ).create_engine_config()

    with set_current_vllm_config(config):
        with (
            patch.object(type(current_platform), "use_custom_op_collectives", lambda *_: False),
            patch.object(
                type(current_platform),
                "get_device_communicator_cls",
                lambda *_: "unittest.mock.MagicMock",
            ),
        ):
            distributed.init_distributed_environment(1, 0, f"file://{folder}/store", 0, "gloo")
            distributed.initialize_model_parallel()
        with set_default_torch_dtype(config.model_config.dtype), torch.device("meta"), OnMeta():
            initialize_model(config)
        current_platform.update_block_size_for_backend(config)

        worker = SimpleNamespace(vllm_config=config)
        executor = MagicMock()
        executor.get_kv_cache_layer_configs = lambda: [get_kv_cache_layer_configs(config)]
        executor.determine_available_memory = lambda: [CACHE_BYTES]
        executor.get_supported_kv_cache_layouts = lambda: [
            WorkerBase.get_supported_kv_cache_layouts(worker)
        ]
        config.cache_config.enable_extensible_kv_cache = False
        cache = EngineCore._initialize_kv_caches(MagicMock(model_executor=executor), config)
    block_tokens, hash_tokens = resolve_kv_cache_block_sizes(cache, config)
    return cache, block_tokens, hash_tokens


def main(output, *paths):
    pretend_there_is_a_gpu()
    # Imported once, before the forks.
    import vllm.engine.arg_utils
    import vllm.model_executor.models.qwen3_moe
    import vllm.v1.engine.core  # noqa: F401

    for path in map(Path, paths):
        # A model leaves its layers and process groups in vLLM's globals.
        if os.fork() == 0:
            try:
                with tempfile.TemporaryDirectory() as folder:
                    planned = plan(path, folder)
                Path(output, f"{path.name}.pickle").write_bytes(pickle.dumps(planned))
            except Exception:
                Path(output, f"{path.name}.error").write_text(traceback.format_exc())
            finally:
                os._exit(0)
        os.wait()


if __name__ == "__main__":
    main(*sys.argv[1:])

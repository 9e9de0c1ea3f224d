"""Runs SGLang's server on a CPU from the PyPI wheel, whose kernel package loads only on CUDA.

    python sglang_without_kernels.py [sglang.launch_server flags]

The HTTP server, scheduler, radix tree, model code and weights are real, and so is the arithmetic:
SGLang has PyTorch versions of all that a Llama-style model needs. It imports its kernels even
when it will not use them, so `sgl_kernel` is replaced by names that raise if called.

Written for SGLang 1.0.1. There is data parallelism, but no tensor parallelism.
"""

import os
import runpy
import sys
import tempfile
from collections.abc import Callable
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import NoReturn

import torch


class AbsentKernels(ModuleType):
    def __getattr__(self, name: str) -> Callable[..., NoReturn]:
        if name.startswith("__"):
            raise AttributeError(name)

        def refuse(*_args: object, **_kwargs: object) -> NoReturn:
            raise NotImplementedError(f"{self.__name__}.{name} is not available on this CPU")

        return refuse


class AbsentKernelImporter(MetaPathFinder, Loader):
    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        # SGLang uses this module's values while importing, and has a fallback if it is missing.
        if name == "sgl_kernel.scalar_type":
            return None
        if name.partition(".")[0] == "sgl_kernel":
            return ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return AbsentKernels(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


def unpinned(create: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    return lambda *args, pin_memory=False, **kwargs: create(*args, **kwargs)


# SGLang spawns its other processes, which import this file again. Everything outside the last
# block therefore applies to each of them.
sys.meta_path.insert(0, AbsentKernelImporter())

# Its LoRA code pins memory for copies to a GPU, which PyTorch refuses where there is none.
if os.environ.get("SGLANG_UNPINNED"):
    torch.tensor, torch.zeros = unpinned(torch.tensor), unpinned(torch.zeros)
    torch.Tensor.pin_memory = lambda tensor: tensor

# PyTorch's TCP rendezvous listens on every interface, so a file is used. Each data-parallel rank
# is a world of one process, and needs a file of its own.
rendezvous = Path(tempfile.gettempdir(), f"sglang-rendezvous-{os.getpid()}")
os.environ["SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE"] = f"file://{rendezvous}"

if __name__ == "__main__":
    runpy.run_module("sglang.launch_server", run_name="__main__")

"""Builds SGLang's real `Scheduler`. A process can hold only one, so each gets a process."""

import functools
import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import sglang_without_kernels  # It must come before SGLang.

# isort: split
from sglang.srt.managers.scheduler import Scheduler
from sglang.srt.runtime_context import SpawnRanks, publish
from sglang.srt.server_args import PortArgs, prepare_server_args

from kvfence_sglang import plugin

POOL_TOKENS = 2048
CONTEXT_TOKENS = 320
FLAGS = (
    f"--model-path={os.environ['KVFENCE_TEST_MODEL']}",
    f"--context-length={CONTEXT_TOKENS}",
    f"--max-total-tokens={POOL_TOKENS}",
    "--chunked-prefill-size=128",
    "--device=cpu",
    "--attention-backend=torch_native",
    "--dtype=float32",
    "--log-level=error",
    # It then admits more than fits, so that running requests are retracted.
    "--schedule-conservativeness=0.01",
)
FENCED = ("--radix-cache-backend=kvfence",)
STOCK = ("--disable-overlap-schedule",)
IN_TURN = (*FENCED, *STOCK)
OVERLAPPED = (*FENCED, "--page-size=16")

_flags = ()


def run(flags, function, *args):
    """Calls a module's function in the process whose scheduler has these flags."""
    return _process_with(flags).submit(function, *args).result()


@functools.cache
def _process_with(flags):
    return ProcessPoolExecutor(1, get_context("fork"), _set_flags, (flags,))


def _set_flags(flags):
    global _flags
    _flags = flags


@functools.cache
def scheduler():
    rendezvous = f"file://{sglang_without_kernels.rendezvous}-{os.getpid()}"
    os.environ["SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE"] = rendezvous
    plugin.install()
    arguments = prepare_server_args([*FLAGS, *_flags])
    arguments.resolve_once()
    publish(arguments, role="scheduler", ranks=SpawnRanks(world_rank=0, dp_rank=None, gpu_id=0))
    return Scheduler(arguments, PortArgs.init_new(arguments))

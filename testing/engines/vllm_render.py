"""Runs `vllm launch render`, the server without weights, on a CPU from the PyPI wheel.

    python vllm_render.py MODEL [vllm launch render flags]

It calls no kernel, but still goes through the platform checks that the wheel fails on a CPU.
"""

import sys

import vllm_without_kernels  # noqa: F401 (importing it relaxes those checks)
from vllm.entrypoints.cli.main import main

if __name__ == "__main__":
    sys.argv[1:1] = ["launch", "render"]
    main()

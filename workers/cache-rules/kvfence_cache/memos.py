"""Turns off libraries' own memories of schemas, whose speed shows that someone has sent one."""

from types import ModuleType
from typing import Any

import xgrammar


def close_xgrammar_cache() -> None:
    """It would keep whole grammars, and single rules, for all callers."""
    compiler: Any = xgrammar.GrammarCompiler
    construct = compiler.__init__

    def construct_without_cache(*args: Any, **kwargs: Any) -> None:
        construct(*args, **{**kwargs, "cache_enabled": False})

    compiler.__init__ = construct_without_cache


def unmemoize(module: ModuleType) -> None:
    """Takes `functools.lru_cache` off each function that the module defines."""
    for name, function in list(vars(module).items()):
        if hasattr(function, "cache_clear") and function.__module__ == module.__name__:
            setattr(module, name, function.__wrapped__)

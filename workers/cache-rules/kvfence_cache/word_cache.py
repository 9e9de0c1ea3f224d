"""Turns off the tokenizer's cache of words, whose speed shows that someone has sent a rare one."""

import functools
from collections.abc import Callable
from typing import Any

import tokenizers


def close_word_cache() -> None:
    """An engine copies its tokenizer as it needs to, and each copy starts with the cache on."""
    for name in list(vars(tokenizers.Tokenizer)):
        method = getattr(tokenizers.Tokenizer, name)
        if name.startswith(("encode", "async_encode")) and callable(method):
            setattr(tokenizers.Tokenizer, name, _without_cache(method))


def _without_cache(encode: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(encode)
    def encode_without_cache(tokenizer: Any, *args: Any, **kwargs: Any) -> Any:
        # Only BPE and Unigram models have one.
        if hasattr(tokenizer.model, "_resize_cache"):
            tokenizer.model._resize_cache(0)
        return encode(tokenizer, *args, **kwargs)

    return encode_without_cache

"""Replaces the grammar caches that vLLM shares among all callers with one for each domain.

XGrammar keeps whole grammars and single rules, and Outlines keeps each regular expression's index.
Any of them shows by its speed that someone has sent the same schema. Guidance keeps nothing.
"""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import msgspec
import xgrammar
from vllm.parser import response_template_grammar
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager
from vllm.v1.structured_output.backend_outlines import OutlinesBackend

from kvfence_cache.grammar_cache import MIN_ENTRY_BYTES, GrammarCache, Holder
from kvfence_cache.memos import close_xgrammar_cache, unmemoize
from kvfence_cache.messages import TERMS_FIELD, Terms

Method = Callable[..., Any]

OUTLINES_INDEX_BYTES = 16 * 1024 * 1024
"""A generous guess, since an index does not report its size."""

_holder: ContextVar[Holder | None] = ContextVar("holder", default=None)


def fence_grammars(cache: GrammarCache) -> None:
    """Call it once in a process, before the first request."""
    _note_holders()
    _fence_xgrammar(cache)
    _fence_outlines(cache)
    # Some tool parsers remember which parameters' schemas and patterns they have checked.
    unmemoize(response_template_grammar)


def holder_of(request: Request) -> Holder | None:
    """Without terms, its salt may be the one that all readers of a public prompt share."""
    extra_args = (request.sampling_params and request.sampling_params.extra_args) or {}
    try:
        owner = msgspec.json.decode(extra_args[TERMS_FIELD], type=Terms).owner
    except (KeyError, msgspec.DecodeError, RecursionError, TypeError):
        return None
    return Holder.of(request.cache_salt, owner)


def _note_holders() -> None:
    create = StructuredOutputManager._create_grammar

    def create_for_holder(request: Request, *args: Any, **kwargs: Any) -> Any:
        token = _holder.set(holder_of(request))
        try:
            return create(request, *args, **kwargs)
        finally:
            _holder.reset(token)

    StructuredOutputManager._create_grammar = staticmethod(create_for_holder)


def _fence_xgrammar(cache: GrammarCache) -> None:
    close_xgrammar_cache()
    compiler: Any = xgrammar.GrammarCompiler
    for name in [each for each in vars(compiler) if each.startswith("compile_")]:
        method = getattr(compiler, name)
        setattr(compiler, name, _cached(method, cache, lambda grammar: grammar.memory_size_bytes))


def _fence_outlines(cache: GrammarCache) -> None:
    compile_index = OutlinesBackend._compile_index

    @functools.wraps(compile_index)
    def compile_afresh(backend: Any, *args: Any, **kwargs: Any) -> Any:
        backend.cache = _NeverHolds()
        return compile_index(backend, *args, **kwargs)

    OutlinesBackend._compile_index = _cached(compile_afresh, cache, lambda _: OUTLINES_INDEX_BYTES)


class _NeverHolds(dict[str, object]):
    def __setitem__(self, key: str, value: object) -> None:
        pass


def _cached(compile_text: Method, cache: GrammarCache, size_of: Callable[[Any], int]) -> Method:
    """Anything that is not text, or has no known holder, is compiled afresh."""

    @functools.wraps(compile_text)
    def compile_for_holder(compiler: object, *args: Any, **kwargs: Any) -> Any:
        holder = _holder.get()
        if holder is None or not (args and isinstance(args[0], str)):
            return compile_text(compiler, *args, **kwargs)
        source = (id(compiler), compile_text, repr((args, kwargs)))
        grammar = cache.get(holder, source)
        if grammar is None:
            grammar = compile_text(compiler, *args, **kwargs)
            size_bytes = max(MIN_ENTRY_BYTES, size_of(grammar) + len(args[0]))
            cache.put(holder, source, grammar, size_bytes)
        return grammar

    return compile_for_holder

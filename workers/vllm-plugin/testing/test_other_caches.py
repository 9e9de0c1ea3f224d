"""The caches beside the KV cache, with vLLM's own grammar back ends and a small real tokenizer."""

import functools
import json
import os
import random
import statistics
import string
import subprocess
import sys
import time
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import tokenizers
from engine import Engine, config_of, owner
from transformers import TokenizersBackend
from vllm.sampling_params import SamplingParams, StructuredOutputsParams
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager

from kvfence_cache.grammar_cache import GrammarCache, Holder
from kvfence_cache.refusal import CannotFence
from kvfence_vllm import plugin


def words(count, letters=8):
    return ["".join(random.choices(string.ascii_lowercase, k=letters)) for _ in range(count)]


def trained_tokenizer():
    trained = tokenizers.ByteLevelBPETokenizer()
    trained.train_from_iterator(words(4000, 40), 8000, 1, False, ["<end>"])
    return TokenizersBackend(tokenizer_object=trained._tokenizer, eos_token="<end>")


def cpu_s(work):
    started_s = time.process_time()
    work()
    return time.process_time() - started_s


def grammar_costs(tokenizer, backend):
    """What a schema costs its owner again, a stranger, one who adds a comment, and a marked one."""
    manager = StructuredOutputManager(config_of(512, 128))
    manager.tokenizer = tokenizer
    manager._use_async_grammar_compilation = False

    def compile_for(name, schema):
        constraint = StructuredOutputsParams(json=json.dumps(schema))
        constraint._backend = backend
        terms = {"kvfence": json.dumps({"owner": owner(name)})} if name != "public" else None
        params = SamplingParams(max_tokens=1, structured_outputs=constraint, extra_args=terms)
        request = Request(name, [1], params, None, cache_salt=name)
        took_s = cpu_s(lambda: manager.grammar_init(request))
        assert not isinstance(request.structured_output_request.grammar, Exception)
        return took_s

    compile_for("carol", {"type": "integer"})
    fields = {name: {"type": "string", "pattern": f"^{name}[a-z ]{{1,40}}$"} for name in words(3)}
    schema = {"type": "object", "properties": fields, "required": list(fields)}
    cold_s = compile_for("alice", schema)
    compile_for("public", schema)
    later = [("alice", schema), ("bob", schema), ("zoe", {**schema, "$comment": "mine"})]
    return [compile_for(*each) / cold_s for each in [*later, ("public", schema)]]


def word_cost(tokenizer):
    """What rare words cost when they are sent again."""
    firsts_s, seconds_s = [], []
    for _ in range(25):
        encode = functools.partial(tokenizer.encode, " ".join(words(100, 250)))
        firsts_s.append(cpu_s(encode))
        seconds_s.append(cpu_s(encode))
    return statistics.median(
        second / first for first, second in zip(firsts_s, seconds_s, strict=True)
    )


def costs():
    tokenizer = trained_tokenizer()
    found = {backend: grammar_costs(tokenizer, backend) for backend in ("xgrammar", "outlines")}
    return {**found, "word": word_cost(tokenizer)}


@pytest.fixture(scope="module")
def measured():
    """CPU time, which a busy machine does not change. Installing lasts as long as a process."""
    environment = {**os.environ, "TOKENIZERS_PARALLELISM": "false"}
    output = subprocess.check_output([sys.executable, __file__], env=environment)
    return json.loads(output.splitlines()[-1])


@pytest.mark.parametrize("backend", ["xgrammar", "outlines"])
def test_only_its_owner_finds_a_grammar_compiled(measured, backend):
    assert [cost < 0.3 for cost in measured["stock"][backend]] == [True] * 4
    assert [cost < 0.3 for cost in measured["fenced"][backend]] == [True, False, False, False]


def test_no_word_is_remembered(measured):
    assert measured["stock"]["word"] < 0.8 < measured["fenced"]["word"]


def test_a_flood_of_grammars_evicts_only_its_own_and_idle_ones_expire():
    clock = SimpleNamespace(now_s=0)
    cache = GrammarCache(800, idle_ttl_s=10, now_s=lambda: clock.now_s)
    alice = Holder("alice", ("acme", "alice"))
    cache.put(alice, "schema", "hers", 50)
    flooders = [Holder(name, (name, name)) for name in words(20)]
    for flooder in flooders:
        for index in range(10):
            cache.put(flooder, index, index, 50)

    def kept(holder):
        return [index for index in range(10) if cache.get(holder, index) is not None]

    assert cache.get(alice, "schema") == "hers"
    assert [kept(flooders[0]), kept(flooders[-1])] == [[8, 9], []]
    clock.now_s = 10
    assert cache.get(alice, "schema") is None


def test_speculation_from_other_requests_is_refused():
    speculation = SimpleNamespace(method="suffix", suffix_decoding_max_cached_requests=10_000)
    with (
        patch.object(config_of(512, 128), "speculative_config", speculation),
        pytest.raises(CannotFence, match="suffix_decoding_max_cached_requests"),
    ):
        Engine()


def test_a_tokenizer_whose_cache_cannot_be_closed_is_refused():
    with pytest.raises(CannotFence, match="VLLM_USE_FASTOKENS"):
        Engine(environment={"VLLM_USE_FASTOKENS": "1"})


if __name__ == "__main__":
    stock = costs()
    plugin.install()
    print(json.dumps({"stock": stock, "fenced": costs()}))

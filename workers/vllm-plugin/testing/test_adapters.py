from types import SimpleNamespace

import pytest
from engine import Engine, owner
from oracles import check_conservation
from vllm.lora.request import LoRARequest
from vllm.v1.engine.core import EngineCore

from kvfence_vllm.adapters import watch_loads

PUBLIC = list(range(1000, 1070))
PROMPT = [*PUBLIC, *range(2000, 2040)]
TERMS = {"partition": "p", "owner": owner("acme")}
WARMUP = {"partition": "p", "warmup": {"opening": "o", "ttlMs": 10**9}}
SQL = LoRARequest("sql", 1, "/sql")
POEMS = LoRARequest("poems", 2, "/poems")


def load(engine, adapter):
    """Through vLLM's own method, with a stand-in for the workers."""
    watch_loads()
    workers = SimpleNamespace(add_lora=lambda _: True)
    EngineCore.add_lora(
        SimpleNamespace(scheduler=engine.scheduler, model_executor=workers), adapter
    )


def warm(engine, adapter):
    return engine.ask("the warm-up", PUBLIC, WARMUP, lora_request=adapter)


def hit(engine, domain, adapter):
    return engine.ask(domain, PROMPT, TERMS, lora_request=adapter)


@pytest.mark.parametrize("warmed", [None, SQL], ids=["base", "adapter"])
def test_a_public_prompt_is_read_only_under_the_weights_that_warmed_it(warmed):
    engine = Engine()
    warm(engine, warmed)
    readers = [None, SQL, POEMS]
    hits = [hit(engine, "alice", each) for each in readers]
    assert hits == [64 if each is warmed else 0 for each in readers]
    assert [hit(engine, domain, warmed) for domain in ("alice", "bob")] == [96, 64]
    assert warm(engine, POEMS) == 0


@pytest.mark.parametrize(
    "again",
    [SQL, LoRARequest("sql", 3, "/sql"), LoRARequest("sql", 1, "/new")],
    ids=["in place", "after an unload", "from another path"],
)
def test_an_adapter_that_is_loaded_again_reads_nothing_of_its_earlier_self(again):
    engine = Engine()
    for adapter in (SQL, POEMS):
        load(engine, adapter)
        warm(engine, adapter)
    assert [hit(engine, "alice", SQL) for _ in range(2)] == [64, 96]

    load(engine, again)
    status = engine.control("status")
    assert (status["publicTokens"], status["adapterLoads"]) == (64, 3)
    assert [hit(engine, "alice", again) for _ in range(2)] == [0, 96]
    assert hit(engine, "alice", POEMS) == 64
    assert warm(engine, again) == 0
    assert hit(engine, "bob", again) == 64
    check_conservation(engine)


def test_a_warmup_that_a_reload_overtakes_leaves_nothing():
    engine = Engine(step_tokens=32)
    load(engine, SQL)
    engine.add("the warm-up", PUBLIC, WARMUP, lora_request=SQL)
    engine.step()
    load(engine, SQL)
    engine.run()
    assert engine.control("status")["usedTokens"] == 0
    assert hit(engine, "alice", SQL) == 0
    check_conservation(engine)

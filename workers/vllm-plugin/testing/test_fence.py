import json
import random

import pytest
from engine import BLOCK, Engine, owner
from oracles import check_conservation
from vllm.lora.request import LoRARequest
from vllm.v1.core.sched.async_scheduler import AsyncScheduler

from kvfence_cache.actions import answer

PUBLIC = list(range(1000, 1070))
QUESTION = list(range(2000, 2040))
ALICE = {"partition": "p", "owner": owner("acme")}
ZOE = {"partition": "p", "owner": owner("globex")}


def flood(engine, terms):
    for start in range(12):
        engine.ask("zoe", range(3000 + start, 3400 + start), terms)


@pytest.mark.parametrize("is_fenced", [True, False])
def test_a_flood_evicts_neither_the_owner_nor_the_public_prompt_unless_the_fence_is_off(is_fenced):
    engine = Engine(is_fenced=is_fenced, pool_blocks=80)
    engine.warm("p", PUBLIC)
    engine.ask("alice", PUBLIC + QUESTION, ALICE)
    assert engine.ask("alice", PUBLIC + QUESTION, ALICE) == 96
    flood(engine, ZOE)
    flood(engine, None)
    hits = [engine.ask(domain, PUBLIC + QUESTION, ALICE) for domain in ("alice", "bob")]
    assert hits == ([96, 64] if is_fenced else [0, 0])


@pytest.mark.parametrize("is_async", [True, False])
@pytest.mark.parametrize("steps", [1, 2, 3])
def test_a_reply_stays_cached_whichever_step_it_is_preempted_after(steps, is_async):
    engine = Engine(is_async=is_async)
    # The third and last step fills the second block.
    prompt = QUESTION[: 2 * BLOCK - 2]
    engine.add("alice", prompt, ALICE, output_tokens=3)
    for _ in range(steps):
        engine.step()
    engine.preempt_all()
    engine.run()
    assert engine.ask("alice", [*prompt, 7, 7, 7], ALICE) == 2 * BLOCK
    check_conservation(engine)


@pytest.mark.parametrize(
    ("transfer", "kept_tokens"), [({"do_remote_decode": True}, BLOCK), (None, 2 * BLOCK)]
)
def test_the_prefiller_of_a_split_keeps_to_its_own_caps(transfer, kept_tokens):
    engine = Engine()
    add_request = engine.scheduler.add_request

    def add_with_transfer(request):
        request.kv_transfer_params = transfer
        add_request(request)

    engine.scheduler.add_request = add_with_transfer
    terms = {"owner": owner("acme", 2 * BLOCK), "prefillerOwner": owner("acme", BLOCK)}
    engine.ask("alice", PUBLIC, terms)
    assert engine.ask("alice", PUBLIC, terms) == kept_tokens


def test_only_the_partition_that_a_request_names_is_read():
    engine = Engine()
    engine.warm("p", PUBLIC)
    assert engine.ask("a", PUBLIC + QUESTION, {"partition": "p"}) == 64
    assert engine.ask("b", PUBLIC + QUESTION, {"partition": "other"}) == 0
    assert engine.ask("c", PUBLIC + QUESTION, {}) == 0
    assert engine.ask("d", PUBLIC + QUESTION, None) == 0


def test_the_longest_opening_is_read_and_their_common_blocks_are_pinned_once():
    engine = Engine()
    engine.warm("p", PUBLIC, name="plain")
    engine.warm("p", PUBLIC + QUESTION, name="tools")
    assert engine.control("openings") == {"pinnedTokens": {"plain": 64, "tools": 96}}
    assert engine.control("status")["publicTokens"] == 96
    assert engine.ask("a", [*PUBLIC, *QUESTION, 5], {"partition": "p"}) == 96


def test_the_token_that_a_warmup_generates_is_not_public():
    engine = Engine(is_async=True)
    engine.warm("p", PUBLIC[:63])
    assert engine.ask("a", [*PUBLIC[:63], 7, 5], {"partition": "p"}) == 48
    assert engine.control("status")["usedTokens"] == 48


@pytest.mark.parametrize(
    "fields", [{"lora_request": LoRARequest("a", 1, "a")}, {"resumable": True}]
)
def test_requests_whose_tokens_do_not_settle_their_state_get_no_public_part(fields):
    engine = Engine()
    engine.warm("p", PUBLIC)
    [opening] = engine.scheduler.fence.public.in_group(None)
    plain = engine.add("a", PUBLIC + QUESTION, ALICE)
    other = engine.add("a", PUBLIC + QUESTION, ALICE, **fields)
    assert plain.block_hashes[:4] == opening.keys
    assert set(other.block_hashes).isdisjoint(opening.keys)


def test_on_window_layers_a_prompt_that_leaves_the_public_text_early_is_cached_privately():
    engine = Engine(("full", "window"))
    engine.warm("p", range(1000, 1200))
    prompt = [*range(1000, 1100), *QUESTION[:20]]
    assert [engine.ask(domain, prompt, ALICE) for domain in ("alice", "alice", "bob")] == [
        0,
        112,
        0,
    ]


def test_a_registration_lapses_unless_it_is_renewed_and_a_request_cannot_put_it_back():
    engine = Engine()
    engine.warm("p", PUBLIC, ttl_ms=10_000)
    engine.now_s = 9
    assert engine.warm("p", PUBLIC, ttl_ms=10_000) == 64
    engine.now_s = 18
    assert engine.ask("a", PUBLIC + QUESTION, {"partition": "p"}) == 64
    engine.add("alice", PUBLIC + QUESTION, ALICE)
    engine.now_s = 19
    engine.run()
    assert engine.control("status")["publicTokens"] == 0
    assert engine.ask("b", PUBLIC + QUESTION, {"partition": "p"}) == 0
    check_conservation(engine)


def test_a_shorter_renewal_does_not_cut_a_registration_short():
    engine = Engine()
    engine.warm("p", PUBLIC, ttl_ms=60_000)
    engine.warm("p", PUBLIC, ttl_ms=1000)
    engine.now_s = 59
    assert engine.ask("a", PUBLIC + QUESTION, {"partition": "p"}) == 64


@pytest.mark.parametrize("share", ["0.25", "0.9"])
def test_a_new_public_prompt_fits_although_callers_have_filled_the_kept_share(share):
    engine = Engine(environment={"KVFENCE_KEPT_SHARE": share})
    flood(engine, ZOE)
    status = engine.control("status")
    assert status["usedTokens"] == status["keptTokens"]
    engine.warm("p", PUBLIC)
    assert engine.ask("alice", PUBLIC + QUESTION, ALICE) == 64


@pytest.mark.parametrize("kinds", [("full",), ("full", "window"), ("full", "mamba")])
def test_a_request_of_full_length_runs_however_much_is_kept(kinds):
    engine = Engine(kinds, pool_blocks=120, environment={"KVFENCE_KEPT_SHARE": "0.9"})
    for start in range(30):
        engine.ask("zoe", range(3000 + start, 3200 + start), ZOE)
        engine.warm("p", range(5000 + start, 5200 + start), name=str(start))
        engine.ask("probe", range(start, 200 + start), {"owner": owner("probe")})
    assert engine.ask("alice", range(500), {}, output_tokens=12) == 0
    check_conservation(engine)


def test_usage_is_zero_when_idle_and_one_when_running_requests_have_all_that_they_can():
    engine = Engine(pool_blocks=80, step_tokens=2048)
    flood(engine, ZOE)
    assert engine.scheduler.kv_cache_manager.usage == 0
    for index in range(4):
        engine.add(str(index), range(15 * BLOCK - 1), {}, output_tokens=2)
    engine.step()
    assert engine.scheduler.kv_cache_manager.usage == 1


def test_a_reset_empties_the_cache_and_tells_the_gateway_but_a_refused_one_loses_nothing():
    engine = Engine()
    engine.warm("p", PUBLIC)
    before = engine.control("status")
    engine.add("alice", QUESTION, {}, output_tokens=5)
    engine.step()
    assert not engine.scheduler.reset_prefix_cache()
    assert engine.control("status") == before

    engine.run()
    assert engine.scheduler.reset_prefix_cache()
    after = engine.control("status")
    assert (after["usedTokens"], after["instanceId"] == before["instanceId"]) == (0, False)
    assert engine.ask("alice", PUBLIC + QUESTION, ALICE) == 0
    check_conservation(engine)


def test_a_request_that_is_purged_while_it_decodes_leaves_nothing():
    engine = Engine()
    engine.add("alice", QUESTION, ALICE, output_tokens=60)
    engine.step()
    assert engine.control("purge", tags=["acme"], revision=1) == {"freedBlocks": 2}
    engine.run()
    assert engine.control("status")["usedTokens"] == 0


def test_async_scheduling_is_kept():
    assert isinstance(Engine(is_async=True).scheduler, AsyncScheduler)
    assert not isinstance(Engine().scheduler, AsyncScheduler)


JUNK = [None, -1, 2**80, 1.5, True, "", "x" * 999, "\ud800", [], [[]], {}, {"id": 1}, ["a"] * 9999]


def damaged(value, rng):
    if not isinstance(value, dict | list) or rng.random() < 0.15:
        return rng.choice(JUNK)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    copy = value.copy()
    copy[key] = damaged(value[key], rng)
    return copy


def test_no_terms_however_malformed_end_the_engine_or_reach_another_domain():
    engine = Engine()
    engine.warm("p", PUBLIC)
    engine.ask("alice", PUBLIC + QUESTION, ALICE)
    rng = random.Random(1)
    whole = {**ZOE, "warmup": None, "owner": owner("globex", revision=1)}
    warmup = {"partition": "q", "warmup": {"opening": "o", "ttlMs": 0}}
    mistakes = [7, 1.5, ["a"], "", "{", "[" * 100_000, '{"a":' * 100_000, "\ud800"]
    mistakes += [json.dumps(damaged(rng.choice([whole, warmup]), rng)) for _ in range(500)]
    for index, terms in enumerate(mistakes):
        # A warm-up that is still well formed finds the last one's blocks, but never Alice's.
        prompt = PUBLIC + (QUESTION if "ttlMs" not in str(terms) else [index] * 40)
        assert engine.ask(f"domain {index}", prompt, terms) <= 64
    assert engine.ask("alice", PUBLIC + QUESTION, ALICE) == 96
    check_conservation(engine)


@pytest.mark.parametrize("action", ["reserves", "purge"])
@pytest.mark.parametrize("body", [b"", b"[]", b"\xff", b'{"tags":1,"reserves":1}', b"[" * 100_000])
def test_a_bad_order_is_refused(action, body):
    assert "error" in answer(Engine().scheduler.fence, action, body)


def test_reserves_that_do_not_fit_are_refused_and_the_old_ones_stay():
    engine = Engine()
    kept_tokens = engine.control("status")["keptTokens"]
    assert engine.control("reserves", reserves=[{"path": ["acme"], "tokens": kept_tokens}]) == {}
    reply = engine.control("reserves", reserves=[{"path": ["b"], "tokens": kept_tokens + 1}])
    assert "add up to more" in reply["error"]["message"]
    assert [engine.ask("zoe", QUESTION, ZOE) for _ in range(2)] == [0, 0]
    assert [engine.ask("alice", QUESTION, ALICE) for _ in range(2)] == [0, 32]

"""Applications' prefixes on vLLM's real scheduler. kvcache/scenarios has the rules for room."""

import hmac
import json
import random
from unittest.mock import patch

import pytest
from engine import BLOCK, HITS_INSIDE_BLOCKS, WARMUP, Engine, config_of, owner
from oracles import check_conservation
from prefixes import HOUR_MS, held, read, register, warmup_terms
from tiered import TieredEngine
from vllm.lora.request import LoRARequest

from kvfence_cache import partition, public
from kvfence_cache.actions import answer
from kvfence_cache.base_fence import BaseFence
from kvfence_vllm.carried_calls import KEYS_VARIABLE, answer_call

PUBLIC = list(range(1000, 1070))
PREFIX = [*PUBLIC, *range(2000, 2130)]
KINDS = [("full",), ("full", "window"), ("full", "chunk"), ("full", "mamba"), ("full", "kda")]
on_all_layers = pytest.mark.parametrize("kinds", KINDS, ids="+".join)


def engine_with_public_prompt(*args, make=Engine, **options):
    engine = make(*args, **options)
    engine.warm("all", PUBLIC)
    return engine


def pinned(engine):
    status = engine.control("status")
    return status["publicTokens"], status["prefixTokens"], status["usedTokens"]


@on_all_layers
@pytest.mark.parametrize("is_fenced", [True, False])
def test_another_keys_copy_changes_nothing_unless_partitions_share_a_salt(kinds, is_fenced):
    engine = engine_with_public_prompt(kinds)
    namespace_of = BaseFence._namespace_of if is_fenced else lambda *_: ""
    with patch.object(BaseFence, "_namespace_of", namespace_of):
        assert register(engine, "acme/app", PREFIX) == (64, 192)
        one_copy = pinned(engine)[1]
        assert [read(engine, each, PREFIX) for each in ("acme/app", "acme/bot")] == [192, 64]
        second = register(engine, "acme/bot", PREFIX, "other")
    assert (second, pinned(engine)[1]) == (
        ((64, 192), 2 * one_copy) if is_fenced else ((192, 192), one_copy)
    )
    check_conservation(engine)


@on_all_layers
@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("event", ["nothing", "release", "purge", "hang-up", "preemption"])
def test_a_warmup_is_not_read_until_it_ends_and_what_withdraws_it_wins(kinds, is_async, event):
    engine = engine_with_public_prompt(kinds, step_tokens=48, is_async=is_async)
    before = pinned(engine)
    warmup = engine.add(WARMUP, PREFIX, warmup_terms("acme/app"))
    engine.step()
    engine.step()
    assert pinned(engine)[1] > 0
    early = engine.add("reader", [*PREFIX, 5], {"morePartitions": ["all", "acme/app"]})
    {
        "nothing": lambda: None,
        "release": lambda: engine.control("release", groups=["g"]),
        "purge": lambda: engine.control("purge", tags=["acme"], revision=1),
        "hang-up": lambda: engine.abort(warmup),
        "preemption": engine.preempt_all,
    }[event]()
    engine.run()
    assert engine.hits[early.request_id] == 64
    if event in ("nothing", "preemption"):
        assert (held(engine), read(engine, "acme/app", PREFIX)) == (192, 192)
    else:
        assert (held(engine), read(engine, "acme/app", PREFIX)) == (None, 64)
        assert pinned(engine) == before
        assert register(engine, "acme/app", PREFIX, revision=1) == (64, 192)
    check_conservation(engine)


@on_all_layers
def test_a_prefix_that_runs_out_of_room_leaves_nothing(kinds):
    engine = engine_with_public_prompt(kinds, step_tokens=48)
    before = pinned(engine)
    assert register(engine, "acme/app", PREFIX, allowance_tokens=48) == (64, None)
    assert (pinned(engine), read(engine, "acme/app", PREFIX)) == (before, 64)
    check_conservation(engine)


@on_all_layers
def test_a_warmup_outlives_a_twin_that_fails(kinds):
    engine = engine_with_public_prompt(kinds, step_tokens=96)
    first = engine.add(WARMUP, PREFIX, warmup_terms("acme/app", "first"))
    engine.add(WARMUP, [*PREFIX, *range(3000, 3100)], warmup_terms("acme/app"))
    engine.step()
    engine.control("release", groups=["first"])
    engine.step()
    engine.abort(first)
    engine.run()
    assert (held(engine, "first"), held(engine)) == (None, 288)
    check_conservation(engine)


@on_all_layers
def test_what_a_borrower_keeps_of_a_withdrawn_prefix_shows_to_nobody_else(kinds):
    def observe(has_borrower):
        engine = Engine(kinds, pool_blocks=512)
        register(engine, "acme", PREFIX, "long")
        register(engine, "acme", PUBLIC, "short")
        own = [*PUBLIC, *range(3000, 3040)]
        if has_borrower:
            assert register(engine, "acme/app", own, within=["acme"]) == (64, 96)
        engine.control("release", groups=["short"])
        seen = [read(engine, "acme", PUBLIC)]
        engine.control("release", groups=["long"])
        assert (read(engine, "acme/app", own), held(engine)) == (96 * has_borrower, None)
        seen += [read(engine, "acme", PUBLIC), register(engine, "acme", PUBLIC, "short")]
        assert register(engine, "acme/app", own, within=["acme"])[1] == 96
        check_conservation(engine)
        return seen, pinned(engine)

    assert observe(has_borrower=True) == observe(has_borrower=False)


@pytest.mark.parametrize("kinds", KINDS[:2] + KINDS[3:4], ids="+".join)
def test_a_reader_hits_at_least_each_prefix_that_it_has_whole_and_never_more_than_is_equal(kinds):
    engine = Engine(kinds, pool_blocks=2048)
    rng = random.Random(30)

    def text():
        letters = rng.choices([300, 556], k=rng.randrange(1, 8))
        return [letter for letter in letters for _ in range(BLOCK)]

    prefixes = {}
    for _ in range(150):
        group = str(rng.randrange(25))
        engine.control("release", groups=[group])
        prefixes[group] = text()
        assert register(engine, "acme/app", prefixes[group], group)[1] == len(prefixes[group])
        prompt = text()
        equal = {
            end: end == len(each)
            for each in sorted(prefixes.values(), key=len, reverse=True)
            for end in range(BLOCK, len(each) + 1, BLOCK)
            if each[:end] == prompt[:end]
        }
        least = max((end for end in equal if equal[end] or kinds == ("full",)), default=0)
        assert least <= read(engine, "acme/app", prompt) <= max(equal, default=0)
    engine.control("release", groups=list(prefixes))
    assert pinned(engine) == (0, 0, 0)
    check_conservation(engine)


def test_a_request_is_compared_with_a_few_openings_however_many_there_are():
    engine = Engine(pool_blocks=2048)
    prompts = [[*PUBLIC[:64], *[3000 + index] * BLOCK] for index in range(300)]
    for index, prompt in enumerate(prompts):
        register(engine, "acme/app", prompt, str(index))
    assert pinned(engine)[1] == 64 + 300 * BLOCK
    with patch.object(partition, "_common_tokens", wraps=partition._common_tokens) as compare:
        assert [read(engine, "acme/app", each) for each in prompts[::30]] == [80] * 10
    assert compare.call_count <= 20


def test_a_tenant_that_fills_its_part_of_the_index_stops_no_other():
    engine = engine_with_public_prompt()
    with patch.object(public, "MAX_INDEXED_TOKENS_OF_TENANT", 700):
        outcomes = [register(engine, "acme/app", PUBLIC, group)[1] for group in "abca"]
        assert outcomes == [64, 64, None, 64]
        assert register(engine, "globex/app", PUBLIC)[1] == 64


def test_a_group_lapses_unless_it_is_renewed_and_is_not_listed_with_public_prompts():
    engine = engine_with_public_prompt()
    register(engine, "acme/app", PREFIX)
    register(engine, "acme/app", PUBLIC, "forgotten")
    assert engine.control("openings") == {"pinnedTokens": {"opening": 64}}
    engine.now_s = 3000
    assert held(engine, ttl_ms=HOUR_MS) == 192
    engine.now_s = 6000
    assert (held(engine), held(engine, "forgotten")) == (192, None)
    engine.now_s = 6600
    assert (held(engine), pinned(engine)) == (None, (64, 0, 64))


def test_a_purge_takes_a_prefix_that_has_only_borrowed_and_one_that_is_being_read():
    engine = engine_with_public_prompt()
    register(engine, "acme/app", PUBLIC[:64], "borrowed")
    assert pinned(engine)[1] == 0
    register(engine, "acme/app", PREFIX)
    engine.add("reader", [*PREFIX, 5], {"partition": "acme/app"}, output_tokens=9)
    engine.step()
    assert engine.control("purge", tags=["acme"], revision=1) == {"freedBlocks": 8}
    assert (held(engine), held(engine, "borrowed")) == (None, None)
    assert read(engine, "acme/app", PREFIX) == 64
    check_conservation(engine)


def test_the_newest_prefix_gives_way_to_another_tenants_new_reserve():
    engine = Engine()
    register(engine, "acme/app", PREFIX, "old")
    register(engine, "acme/app", PREFIX[::-1], "new")
    tokens = engine.control("status")["keptTokens"] - 200
    engine.control("reserves", reserves=[{"path": ["globex"], "tokens": tokens}])
    assert (held(engine, "old"), held(engine, "new")) == (192, None)
    assert register(engine, "acme/app", PREFIX[::-1], "new") == (0, None)


def test_a_warmup_gives_way_to_a_reserve_that_is_set_while_it_runs():
    engine = Engine(step_tokens=192)
    engine.add(WARMUP, PREFIX, warmup_terms("acme/app"))
    engine.step()
    tokens = engine.control("status")["keptTokens"] - BLOCK
    engine.control("reserves", reserves=[{"path": ["globex"], "tokens": tokens}])
    engine.run()
    assert (held(engine), pinned(engine)) == (None, (0, 0, 0))


@pytest.mark.parametrize("kinds", [("full",), ("full", "draft")], ids="+".join)
def test_with_a_drafter_a_block_is_lent_only_if_the_token_after_it_is_equal_too(kinds):
    with patch.object(config_of(512, 128), "num_hash_lookahead_tokens", 1):
        engine = engine_with_public_prompt(kinds)
        assert register(engine, "acme/app", PREFIX) == (64, 192)
        assert read(engine, "acme/app", PREFIX[:193]) == 192
        assert read(engine, "acme/app", PREFIX[:192]) <= 176
        assert register(engine, "acme/bot", PUBLIC[:64] + PREFIX, "bot")[0] <= 48
    check_conservation(engine)


@pytest.mark.skipif(not HITS_INSIDE_BLOCKS, reason="this release is refused with such hits")
@pytest.mark.parametrize("kinds", KINDS[3:], ids="+".join)
def test_a_prefix_can_begin_and_end_inside_a_block(kinds):
    engine = Engine(kinds, block_tokens=2 * BLOCK)
    engine.warm("all", PREFIX[:50])
    assert register(engine, "acme/app", PREFIX[:180]) == (48, 176)
    terms = {"morePartitions": ["all", "acme/app"], "owner": owner("acme")}
    assert [engine.ask(each, PREFIX, terms, output_tokens=20) for each in "ab"] == [176, 176]
    assert (held(engine), read(engine, "acme/bot", PREFIX)) == (176, 48)
    engine.control("release", groups=["g"])
    assert (pinned(engine)[1], read(engine, "acme/app", PREFIX)) == (0, 48)
    check_conservation(engine)


def test_the_rust_frontends_carried_calls_renew_and_release(monkeypatch):
    monkeypatch.setenv(KEYS_VARIABLE, '["key"]')
    engine = Engine()
    register(engine, "acme/app", PREFIX)

    def call(action):
        body = json.dumps({"groups": ["g"], "ttlMs": 1})
        signature = hmac.new(b"key", f"{action}\n{body}".encode(), "sha256").hexdigest()
        text = json.dumps({"action": action, "body": body, "signature": signature})
        return answer_call(engine.scheduler, text)

    replies = [call(action) for action in ("renew", "release", "renew")]
    assert replies == [{"held": {"g": {"o": 192}}}, {}, {"held": {}}]


def test_a_prefix_is_read_only_under_the_weights_that_warmed_it():
    engine = engine_with_public_prompt()
    adapter = LoRARequest("sql", 1, "/sql")
    assert engine.ask(WARMUP, PREFIX, warmup_terms("acme/app"), lora_request=adapter) == 0
    terms = {"morePartitions": ["all", "acme/app"]}
    hits = [engine.ask("a", PREFIX, terms, lora_request=each) for each in (adapter, None)]
    assert hits == [192, 64]
    engine.scheduler.fence.note_adapter_load(adapter)
    assert (held(engine), pinned(engine)[1]) == (None, 0)


def test_no_part_of_a_split_pins_an_applications_prefix_as_the_operators():
    engine = Engine()
    terms = warmup_terms("acme/app")
    terms["prefillerOwner"] = terms.pop("owner")
    engine.ask(WARMUP, PREFIX, terms)
    assert pinned(engine) == (0, 192, 192)


def test_beside_a_tier_a_prefix_takes_its_tenants_part_of_the_gpu_and_nothing_of_the_tier():
    engine = engine_with_public_prompt(make=TieredEngine)
    engine.control("reserves", reserves=[])
    status = engine.control("status")
    tokens_per_gpu_token = status["keptTokens"] // status["pinnableTokens"]
    small, large = (each * tokens_per_gpu_token for each in (100, 200))
    assert register(engine, "acme/app", PREFIX, allowance_tokens=small)[1] is None
    assert register(engine, "acme/app", PREFIX, allowance_tokens=large) == (64, 192)
    terms = {"morePartitions": ["all", "acme/app"], "owner": owner("acme")}
    assert engine.ask("alice", PREFIX, terms) == 192
    assert engine.control("status")["tier"]["usedTokens"] == 0


@pytest.mark.parametrize("action", ["renew", "release"])
def test_a_call_on_too_many_groups_is_refused(action):
    body = json.dumps({"groups": ["g"] * 1001, "ttlMs": 1}).encode()
    assert "error" in answer(Engine().scheduler.fence, action, body)

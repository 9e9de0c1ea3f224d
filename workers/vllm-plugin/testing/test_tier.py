"""The host-memory tier, on vLLM's real scheduler and offloading connector."""

import os
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import traffic
from conversation import assert_each_turn_resumed, reserve, talk
from engine import BLOCK, Engine, owner
from oracles import Authorship
from tiered import TieredEngine

from kvfence_vllm.tier_survey import survey_connectors

PUBLIC = list(range(1000, 1070))
PROMPT = PUBLIC + list(range(2000, 2380))
PUBLIC_HIT, WHOLE_HIT = 64, 448
ALICE = {"partition": "p", "owner": owner("acme", 1024)}
ZOE = {"partition": "p", "owner": owner("globex")}
LAYOUTS = [("full",), ("full", "window"), ("full", "mamba")]
SEEDS = range(int(os.environ.get("KVFENCE_PLUGIN_RUNS", "3")))


def small_gpu(kinds=("full",), **options):
    """Its kept share holds the public prompt, and less than the rest of `PROMPT`."""
    count = len(kinds)
    engine = TieredEngine(kinds, pool_blocks=80 * count, tier_blocks=128 * count, **options)
    engine.warm("p", PUBLIC)
    engine.control("reserves", reserves=[{"path": ["acme"], "tokens": 1024}])
    return engine


def flood(engine, terms=ZOE):
    """Three times what the GPU and the tier hold."""
    for start in range(21):
        engine.ask("zoe", range(3000 + start, 3500 + start), terms)


def tier_tokens(engine):
    return engine.control("status")["tier"]["usedTokens"]


@pytest.mark.parametrize("kinds", LAYOUTS)
def test_the_owner_hits_after_a_flood_and_nobody_after_a_purge(kinds):
    engine = small_gpu(kinds)
    assert engine.ask("alice", PROMPT, ALICE) == PUBLIC_HIT
    flood(engine)
    assert engine.ask("zoe", PROMPT, ZOE) == PUBLIC_HIT
    assert engine.ask("alice", PROMPT, ALICE) == WHOLE_HIT

    assert engine.control("purge", tags=["acme", "globex"], revision=1)["freedBlocks"] > 0
    assert engine.ask("alice", PROMPT, ALICE) == PUBLIC_HIT
    assert tier_tokens(engine) == 0


def test_on_the_stock_tier_a_flood_evicts_the_owner():
    engine = small_gpu(is_fenced=False)
    engine.ask("alice", PROMPT, ALICE)
    assert engine.ask("alice", PROMPT, ALICE) == WHOLE_HIT
    flood(engine)
    assert engine.ask("alice", PROMPT, ALICE) == 0


@pytest.mark.parametrize("kinds", LAYOUTS)
@pytest.mark.parametrize("chunk_blocks", [1, 2])
def test_the_tiers_probe_has_room_there_and_none_on_the_gpu(kinds, chunk_blocks):
    engine = TieredEngine(kinds, extra_config={"blocks_per_chunk": chunk_blocks})
    flood(engine)
    kept = set(engine.pool.keeper.batches)
    terms = {"owner": owner("tier-probe", 0)}
    engine.ask("probe", PROMPT[:140], terms)
    assert engine.ask("probe", PROMPT[:140], terms) == 128
    assert set(engine.pool.keeper.batches) == kept


def test_budgets_hold_as_sent_in_the_tier_and_in_proportion_on_the_gpu():
    engine = TieredEngine(pool_blocks=128, tier_blocks=140)
    gpu_blocks = engine.scheduler.fence.sizing.kept_blocks
    status = engine.control("status")
    assert status["keptTokens"] == status["tier"]["tokens"] == 128 * BLOCK > gpu_blocks * BLOCK
    assert not status["hasExternalTier"]
    assert "error" in engine.control("reserves", reserves=[{"path": ["a"], "tokens": 129 * BLOCK}])

    flood(engine, {"owner": owner("globex", 64 * BLOCK)})
    assert tier_tokens(engine) == 64 * BLOCK
    assert len(engine.pool.keeper.batches) == gpu_blocks // 2


def test_a_new_reserve_takes_its_room_back():
    engine = TieredEngine(pool_blocks=80, tier_blocks=128)
    flood(engine)
    engine.control("reserves", reserves=[{"path": ["acme"], "tokens": 1024}])
    engine.ask("alice", PROMPT, ALICE)
    assert engine.ask("alice", PROMPT, ALICE) == WHOLE_HIT


def test_idle_chunks_expire_and_a_hit_on_the_gpu_renews_them():
    engine = TieredEngine(environment={"KVFENCE_IDLE_TTL_MS": "10000"})
    terms = {"owner": owner("acme")}
    for _ in range(3):
        engine.ask("alice", PROMPT, terms)
        engine.now_s += 6
        assert tier_tokens(engine) == WHOLE_HIT
    engine.now_s += 6
    assert engine.ask("alice", PROMPT, terms) == 0


@pytest.mark.parametrize("kinds", LAYOUTS)
def test_a_hit_on_the_gpu_renews_the_tiers_checkpoint(kinds):
    engine = TieredEngine(kinds, pool_blocks=512, environment={"KVFENCE_IDLE_TTL_MS": "10000"})
    terms = {"owner": owner("acme")}
    for _ in range(3):
        engine.ask("alice", PROMPT, terms)
        engine.now_s += 6
    engine.pool.reset_prefix_cache()
    assert engine.ask("alice", PROMPT, terms) == WHOLE_HIT


SPARSE_LAYOUTS = [("window", "window", "full"), ("mamba", "mamba", "full"), ("chunk", "full")]


@pytest.mark.parametrize(("tokens", "turn_count"), [(480, 15), (470, 4)])
@pytest.mark.parametrize("kinds", SPARSE_LAYOUTS, ids="+".join)
def test_a_reserve_holds_a_conversation_of_its_length(kinds, tokens, turn_count):
    engine = TieredEngine(kinds, pool_blocks=160, tier_blocks=256)
    terms, _ = reserve(engine, tokens)
    prompt, turns = talk(engine, terms, tokens, turn_count)
    flood(engine)
    turns.append((tokens + 5, engine.ask("alice", [*prompt, 1, 2, 3, 4, 5], terms)))
    assert_each_turn_resumed(engine, turns)
    check_tier(engine)


@pytest.mark.parametrize("kinds", SPARSE_LAYOUTS, ids="+".join)
def test_a_long_conversation_gives_up_its_stale_checkpoints_before_another(kinds):
    engine = TieredEngine(kinds, pool_blocks=160)
    checkpoint_tokens = engine.control("status")["checkpoint"]["tokens"]
    terms = {"owner": owner("acme", 110 + 500 + 3 * checkpoint_tokens)}
    other, _ = talk(engine, terms, 110, 1, first_token=5000)
    talk(engine, terms, 490, 14, reply_tokens=20)
    assert engine.ask("alice", other, terms) == 96


@pytest.mark.parametrize("kinds", SPARSE_LAYOUTS[:2], ids="+".join)
def test_a_full_budget_keeps_the_last_turn_but_one_and_the_place_where_prompts_part(kinds):
    engine = TieredEngine(kinds, pool_blocks=160)
    checkpoint_tokens = engine.control("status")["checkpoint"]["tokens"]
    terms = {"owner": owner("acme", 500 + 4 * checkpoint_tokens)}
    prompt = system = list(range(100, 164))
    for question in (1, 2):
        engine.ask("alice", system + [question] * 20, terms)
    for turn in range(10):
        prompt = prompt + [10 + turn] * 33
        engine.ask("alice", prompt, terms)
    assert engine.ask("alice", [*prompt[:-33], *[3] * 9], terms) == 352
    assert engine.ask("alice", system + [4] * 20, terms) == 64


@pytest.mark.parametrize("terms", [None, {"partition": "p"}, "junk", {**ALICE, "skipsTier": True}])
def test_a_request_with_no_owner_or_with_padding_neither_stores_nor_loads(terms):
    engine = small_gpu()
    engine.ask("bob", PROMPT, terms)
    assert tier_tokens(engine) == 0
    engine.ask("alice", PROMPT, ALICE)
    assert engine.ask("alice", PROMPT, terms) < WHOLE_HIT
    assert engine.ask("alice", PROMPT, ALICE) == WHOLE_HIT


@pytest.mark.parametrize("is_loading", [False, True])
def test_a_purge_hides_chunks_that_are_being_copied_and_frees_them_afterwards(is_loading):
    engine = small_gpu(copy_steps=50)
    if is_loading:
        engine.ask("alice", PROMPT, ALICE)
    request = engine.add("alice", PROMPT, ALICE)
    engine.step()
    engine.step()
    engine.abort(request)
    engine.control("purge", tags=["acme"], revision=1)
    assert tier_tokens(engine) > 0

    # The part that the GPU kept can be hit for as long as the aborted load holds it.
    late = engine.add("alice", PROMPT, ALICE)
    engine.run()
    assert engine.hits[late.request_id] < WHOLE_HIT
    assert tier_tokens(engine) == 0
    assert engine.ask("alice", PROMPT, ALICE) == PUBLIC_HIT


def test_failed_stores_and_resets_leave_nothing_charged():
    engine = small_gpu()
    engine.fails_stores = True
    engine.ask("alice", PROMPT, ALICE)
    assert tier_tokens(engine) == 0

    engine.fails_stores = False
    engine.add("alice", PROMPT, ALICE)
    engine.step()
    assert tier_tokens(engine) > 0
    engine.scheduler.connector.reset_cache()
    assert tier_tokens(engine) == 0
    engine.run()
    assert engine.ask("alice", PROMPT, ALICE) == WHOLE_HIT


def test_the_count_of_offers_that_all_callers_share_is_not_used():
    engine = small_gpu(extra_config={"store_threshold": 2})
    engine.ask("alice", PROMPT, ALICE)
    assert engine.ask("alice", PROMPT, ALICE) == WHOLE_HIT


@pytest.mark.parametrize(("given", "alone", "beside_tier"), [("", 128, 64), ("0.125", 32, 32)])
def test_by_default_the_gpu_keeps_less_beside_a_tier(given, alone, beside_tier):
    options = {"pool_blocks": 256, "environment": {"KVFENCE_KEPT_SHARE": given}}
    assert Engine(**options).scheduler.fence.sizing.kept_blocks == alone
    assert TieredEngine(**options).scheduler.fence.sizing.kept_blocks == beside_tier


def test_a_tier_that_is_not_fenced_is_named():
    assert not Engine().control("status")["hasExternalTier"]
    status = TieredEngine(extra_config={"access_mode": "read"}).control("status")
    assert status["hasExternalTier"]
    assert status["externalTier"] == "OffloadingConnector with access_mode"
    assert "tier" not in status


def test_a_connector_that_only_moves_blocks_is_no_tier():
    """The other connectors need libraries that are not installed, so only their names are here."""

    def named(name, **fields):
        return type(name, (SimpleNamespace,), {})(**fields)

    offloading = TieredEngine(is_fenced=False).scheduler.connector
    disk = SimpleNamespace(manager=named("TieringOffloadingManager"))
    children = [named("NixlPullConnector"), offloading]
    scheduler = SimpleNamespace(connector=named("MultiConnector", _connectors=children))
    assert survey_connectors(scheduler).offloader is offloading.connector_scheduler
    assert survey_connectors(scheduler).unfenced == []
    assert survey_connectors(scheduler).has_mover

    children[1:] = [
        named("LMCacheMPConnector"),
        named("OffloadingConnector", connector_scheduler=disk),
    ]
    assert survey_connectors(scheduler).unfenced == [
        "LMCacheMPConnector",
        "OffloadingConnector with TieringOffloadingManager",
    ]


class CopiedAuthorship(Authorship):
    """Follows each block's author into the tier and back."""

    def __init__(self, engine):
        super().__init__(engine)
        self._chunk_authors = {}

    def note_step(self, output):
        orders = output.kv_connector_metadata
        for job in orders.load_jobs.values():
            for chunk, block in zip(job.src_spec.block_ids, job.dst_spec.block_ids, strict=True):
                self._contents[block] = self._chunk_authors[chunk]
        super().note_step(output)
        for job in orders.store_jobs.values():
            for block, chunk in zip(job.src_spec.block_ids, job.dst_spec.block_ids, strict=True):
                self._chunk_authors[chunk] = self._contents[block]


def check_tier(engine):
    """vLLM and the keeper agree on what is stored, and an idle engine holds nothing."""
    manager = engine.scheduler.connector.connector_scheduler.manager
    assert manager._num_chunks - manager._get_num_free_chunks() == len(manager.keeper.batches)
    if not engine.scheduler.has_requests():
        assert manager.keeper.withheld == set(manager.keeper.batches)
        assert not manager._uses


def changed_seeds(layout, **options):
    def tiered(kinds, *, pool_blocks, environment, **rest):
        # The GPU keeps a fraction of the party's reserve.
        gpu = {"pool_blocks": 60 * len(kinds), "environment": {"KVFENCE_KEPT_SHARE": "0.25"}}
        return TieredEngine(kinds, tier_blocks=pool_blocks, **gpu, **rest)

    changed, hits = [], []
    with patch.multiple(
        traffic, Engine=tiered, Authorship=CopiedAuthorship, check_conservation=check_tier
    ):
        for seed in SEEDS:
            run = traffic.Run(seed, layout, **options)
            alone, among_others = run.play(has_others=False), run.play(has_others=True)
            hits += among_others.hits
            if alone.hits != among_others.hits:
                changed.append(seed)
    print(f"\n{layout} {options}: {len(changed)} of {len(SEEDS)} changed {changed}")
    return changed, hits


@pytest.mark.parametrize("kinds", LAYOUTS)
@pytest.mark.parametrize("reserve_tokens", [768, pytest.param(128, marks=pytest.mark.heavy)])
def test_others_do_not_change_the_hits_of_a_party_inside_its_reserve(kinds, reserve_tokens):
    changed, hits = changed_seeds(traffic.Layout(kinds, reserve_tokens))
    assert changed == []
    # The longest public part is 130 tokens.
    assert max(hits) > 130


def test_on_the_stock_tier_they_do():
    changed, _ = changed_seeds(traffic.Layout(("full",)), is_fenced=False)
    assert len(changed) > len(SEEDS) / 2

"""Seeded runs on vLLM's real scheduler. KVFENCE_PLUGIN_RUNS sets how many of each kind."""

import os
import random
from dataclasses import replace
from unittest.mock import patch

import pytest
from engine import BLOCK, HITS_INSIDE_BLOCKS, WARMUP, Engine, owner
from oracles import Authorship, check_conservation
from traffic import Layout, Run, words

from kvfence_vllm import fence
from kvfence_vllm.pool import FencedPool

SEEDS = range(int(os.environ.get("KVFENCE_PLUGIN_RUNS", "12")))
FURTHER_SEEDS = SEEDS if "KVFENCE_PLUGIN_RUNS" in os.environ else SEEDS[:2]
STOCK_RUNS = max(5, len(SEEDS) // 10)
FULL = Layout(("full",))
WINDOW = Layout(("full", "window"))
LAYOUTS = {
    "full": FULL,
    "full, evicting its own blocks": Layout(("full",), reserve_tokens=128),
    "window": WINDOW,
    "mamba": Layout(("full", "mamba")),
    "window, evicting its own blocks": Layout(("full", "window"), reserve_tokens=128),
    "mamba, evicting its own blocks": Layout(("full", "mamba"), reserve_tokens=128),
}
FURTHER_LAYOUTS = {
    "chunks": Layout(("full", "chunk")),
    "chunks, evicting its own blocks": Layout(("full", "chunk"), reserve_tokens=128),
    "a circular buffer": Layout(("full", "ring")),
    "a drafter's window": Layout(("full", "draft")),
    "sinks": Layout(("sink",)),
    "a reference window": Layout(("reference",)),
    "windows with smaller blocks": Layout(("window", "window", "wide")),
    "mamba and windows with smaller blocks": Layout(("mamba", "window", "wide")),
}
# vLLM 0.35 is refused with hits inside blocks, and does not say where it saves a state in mid-step.
NEWEST_LAYOUTS = {
    "mamba that saves in mid-step": Layout(("full", "kda")),
    "mamba, inside blocks": Layout(("full", "mamba"), block_tokens=2 * BLOCK),
    "mamba that saves in mid-step, inside blocks": Layout(("full", "kda"), block_tokens=2 * BLOCK),
    "mamba with context parallelism": Layout(("full", "mamba"), context_ranks=2),
}
if HITS_INSIDE_BLOCKS:
    FURTHER_LAYOUTS |= NEWEST_LAYOUTS


def compare(layout, seeds, **options):
    """The seeds in which others changed the party's hits, and the runs among others."""
    changed, outcomes = [], []
    for seed in seeds:
        run = Run(seed, layout, **options)
        try:
            alone, among_others = run.play(has_others=False), run.play(has_others=True)
        except AssertionError as error:
            raise AssertionError(f"seed {seed}: {error}") from error
        outcomes.append(among_others)
        if alone.hits != among_others.hits:
            changed.append(seed)
    return changed, outcomes


@pytest.mark.parametrize("name", LAYOUTS | FURTHER_LAYOUTS)
def test_others_do_not_change_the_hits_of_a_party_inside_its_reserve(name):
    layout = replace((LAYOUTS | FURTHER_LAYOUTS)[name], preemption_chance=0.03)
    seeds = SEEDS if name in LAYOUTS else FURTHER_SEEDS
    changed, outcomes = compare(layout, seeds)
    preempted_count = sum(outcome.preemptions > 0 for outcome in outcomes)
    print(f"\n{name}: {len(changed)} of {len(seeds)} changed; preempted in {preempted_count}")
    assert not changed, f"seeds {changed}"
    assert preempted_count > 0
    assert any(max(outcome.hits) > outcome.public_tokens for outcome in outcomes)


@pytest.mark.parametrize("layout", [FULL, WINDOW])
def test_on_stock_vllm_they_do(layout):
    changed, outcomes = compare(layout, SEEDS[:STOCK_RUNS], is_fenced=False)
    print(f"\nstock, {layout.kinds}: {len(changed)} of {len(outcomes)} changed")
    assert len(changed) > len(outcomes) / 2


@pytest.mark.parametrize("name", ["full", "window", "mamba"])
def test_warmups_that_overlap_lapse_and_are_abandoned_leave_nothing_behind(name):
    layout = LAYOUTS[name]
    for seed in SEEDS:
        rng = random.Random(seed)
        engine = Engine(layout.kinds, is_async=seed % 2 == 0)
        engine.on_step = Authorship(engine).note_step
        text = words(rng, 200)
        for _ in range(80):
            length = rng.choice([49, 81, 90, 113, 200])
            warmup = {"opening": str(length), "ttlMs": rng.randrange(3000)}
            engine.add(WARMUP, text[:length], {"partition": "p", "warmup": warmup})
            terms = {"partition": "p", "owner": owner("acme")}
            engine.add("alice", text[:length] + words(rng, 20), terms, rng.randrange(1, 4))
            if rng.random() < 0.2:
                engine.abort(rng.choice(list(engine.scheduler.requests.values())))
            for _ in range(rng.randrange(3)):
                engine.now_s += 0.5
                engine.step()
        engine.run()
        engine.now_s += 1000
        assert engine.control("status")["usedTokens"] == 0, f"seed {seed}"
        check_conservation(engine)


def test_keys_that_chain_from_a_public_one_are_caught():
    def lend_carelessly(request, public_hashes):
        request.block_hashes[: len(public_hashes)] = public_hashes

    with (
        patch.object(fence, "lend_keys", lend_carelessly),
        pytest.raises(AssertionError, match="domain"),
    ):
        compare(FULL, range(20))


def test_a_leaked_reference_is_caught():
    with (
        patch.object(FencedPool, "_give_back", lambda *_: None),
        pytest.raises(AssertionError, match="lost or doubled"),
    ):
        compare(FULL, range(20))

"""Seeded runs on SGLang's real scheduler. KVFENCE_PLUGIN_RUNS sets how many of each kind."""

import os
import random
from typing import NamedTuple
from unittest.mock import patch

import pytest
import server
from conversations import Others, plan_turns, words
from engine import Engine
from sglang.srt.managers import scheduler
from sglang.srt.managers.scheduler_components.state_check import StateCheckError
from terms import owner

from kvfence_sglang import fence
from kvfence_sglang.store import BlockStore

RUNS = int(os.environ.get("KVFENCE_PLUGIN_RUNS", "12"))
SMALL = ("--max-total-tokens=1088", "--context-length=256")
KINDS = {"in turn": (*server.IN_TURN, *SMALL), "overlapped": (*server.OVERLAPPED, *SMALL)}


class Outcome(NamedTuple):
    hits: list[int]
    retractions: int
    has_own_hit: bool


def play(seed, *, has_others):
    """A party with a reserve holds conversations."""
    rng = random.Random(seed)
    public = words(rng, rng.choice([64, 70, 79, 80, 81, 130]))
    turns = plan_turns(rng, public, count=4, reply_tokens=7)
    # In the smaller, it evicts its own blocks.
    reserve_tokens = rng.choice([64, 256])
    engine = Engine(kept_share=0.9)
    reserves = [{"path": ["acme"], "tokens": reserve_tokens}]
    assert engine.control("reserves", reserves=reserves) == {}
    engine.warm("p", public)

    others = Others(engine, random.Random(-seed), public, turns, reply_tokens=10)
    terms = {"partition": "p", "owner": owner("acme", reserve_tokens)}
    hits, retractions = [], 0
    for prompt, output_tokens, abort_at in turns:
        request = engine.add("alice", prompt, terms, output_tokens)
        while not request.finished():
            if len(request.output_ids) >= abort_at:
                engine.abort(request)
            if has_others:
                others.act()
            # SGLang's own switch for tests adds to the retractions that a full pool causes.
            scheduler.TEST_RETRACT = has_others
            engine.step()
        hits.append(engine.hits[request.rid])
        retractions += request.retraction_count
    engine.empty()
    return Outcome(hits, retractions, has_own_hit=max(hits) > len(public))


def compare(seeds):
    """The seeds in which others changed the party's hits, and the runs among others."""
    changed, outcomes = [], []
    for seed in seeds:
        try:
            alone, among_others = play(seed, has_others=False), play(seed, has_others=True)
        except AssertionError as error:
            raise AssertionError(f"seed {seed}: {error}") from error
        outcomes.append(among_others)
        if alone.hits != among_others.hits:
            changed.append(seed)
    return changed, outcomes


@pytest.mark.parametrize("kind", KINDS)
def test_others_do_not_change_the_hits_of_a_party_inside_its_reserve(kind):
    first_seed = RUNS * list(KINDS).index(kind)
    changed, outcomes = server.run(KINDS[kind], compare, range(first_seed, first_seed + RUNS))
    retracted_count = sum(outcome.retractions > 0 for outcome in outcomes)
    print(f"\n{kind}: {len(changed)} of {RUNS} changed; retracted in {retracted_count}")
    assert changed == []
    assert retracted_count > 0
    assert any(outcome.has_own_hit for outcome in outcomes)


def test_on_stock_sglang_they_do():
    changed, outcomes = server.run((*server.STOCK, *SMALL), compare, range(max(5, RUNS // 10)))
    print(f"\nstock: {len(changed)} of {len(outcomes)} changed")
    assert len(changed) > len(outcomes) / 4


def compare_without_salts():
    server.scheduler()  # Otherwise the self-test at start catches it first.
    with patch.object(fence, "private_seed", lambda *_: b""):
        compare(range(5))


def test_keys_that_ignore_the_salt_are_caught():
    with pytest.raises(AssertionError, match="another domain"):
        server.run((*server.IN_TURN, "--random-seed=1"), compare_without_salts)


def compare_without_freeing():
    server.scheduler()  # Otherwise the self-test at start catches it first.
    with patch.object(BlockStore, "free_slots", lambda *_: None):
        compare(range(5))


def test_a_lost_slot_is_caught():
    with pytest.raises(StateCheckError, match="leak"):
        server.run((*server.IN_TURN, "--random-seed=2"), compare_without_freeing)

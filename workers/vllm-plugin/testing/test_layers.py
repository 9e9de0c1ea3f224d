"""Budgets in tokens mean that many tokens, on each kind of layer."""

from unittest.mock import patch

import pytest
from conversation import assert_each_turn_resumed, flood, reserve, talk
from engine import BLOCK, HITS_INSIDE_BLOCKS, Engine, owner
from oracles import Authorship, check_conservation

from kvfence_cache.keeper import Keeper

LAYOUTS = {
    "window": {"kinds": ("window", "window", "wide")},
    "mamba": {"kinds": ("mamba", "mamba", "full")},
    "chunks": {"kinds": ("chunk", "chunk", "full")},
    "a drafter's window": {"kinds": ("full", "draft")},
    "a circular buffer": {"kinds": ("full", "ring")},
    "windows alone": {"kinds": ("window",)},
}
if HITS_INSIDE_BLOCKS:
    LAYOUTS["inside blocks"] = {"kinds": ("mamba", "full"), "block_tokens": 2 * BLOCK}
    LAYOUTS["context parallelism"] = {"kinds": ("mamba", "full"), "context_ranks": 2}
HALF = {"KVFENCE_KEPT_SHARE": "0.5"}


@pytest.mark.parametrize(
    ("tokens", "turn_count", "is_async"), [(480, 15, False), (470, 9, True), (64, 2, True)]
)
@pytest.mark.parametrize("name", LAYOUTS)
def test_a_reserve_holds_a_conversation_of_its_length(name, tokens, turn_count, is_async):
    engine = Engine(**LAYOUTS[name], is_async=is_async, environment=HALF)
    engine.on_step = Authorship(engine).note_step
    terms, _ = reserve(engine, tokens)
    prompt, turns = talk(engine, terms, tokens, turn_count)
    flood(engine, 400)
    turns.append((tokens + 5, engine.ask("alice", [*prompt, 1, 2, 3, 4, 5], terms)))
    assert_each_turn_resumed(engine, turns)
    assert engine.ask("bob", prompt, terms) == 0
    check_conservation(engine)


def test_a_reserve_counts_one_window_and_a_short_one_only_its_length():
    engine = Engine(("window", "window", "wide"), environment=HALF)
    assert engine.control("status")["checkpoint"] == {"tokens": 320, "maxFactor": 5}
    assert reserve(engine, 480)[1] == 15 + 2 * 5
    engine.control("reserves", reserves=[])
    assert reserve(engine, 32)[1] == 1 + 2 * 2


@pytest.mark.parametrize("is_demoted", [True, False])
@pytest.mark.parametrize("name", ["window", "mamba", "chunks"])
def test_a_long_conversation_gives_up_its_stale_checkpoints_before_another(name, is_demoted):
    engine = Engine(**LAYOUTS[name], environment=HALF)
    checkpoint_tokens = engine.control("status")["checkpoint"]["tokens"]
    terms = {"owner": owner("acme", 110 + 500 + 2 * checkpoint_tokens)}
    other, _ = talk(engine, terms, 110, 1, first_token=5000)
    with patch.object(Keeper, "demote", Keeper.demote if is_demoted else lambda *_: None):
        talk(engine, terms, 490, 14, reply_tokens=20)
    assert (engine.ask("alice", other, terms) == 96) == is_demoted


@pytest.mark.parametrize("name", ["window", "mamba"])
def test_a_full_budget_keeps_the_last_turn_but_one_and_the_place_where_prompts_part(name):
    engine = Engine(**LAYOUTS[name], environment=HALF)
    checkpoint_tokens = engine.control("status")["checkpoint"]["tokens"]
    terms = {"owner": owner("acme", 500 + 4 * checkpoint_tokens)}
    system = list(range(100, 164))
    for question in (1, 2):
        engine.ask("alice", system + [question] * 20, terms)
    prompt = system
    for turn in range(10):
        prompt = prompt + [10 + turn] * 33
        engine.ask("alice", prompt, terms)
        # Were it stale, the conversation's next blocks would take its place.
        assert turn < 9 or engine.ask("alice", [*prompt[:-33], *[3] * 9], terms) == 352
    assert engine.ask("alice", system + [4] * 20, terms) == 64

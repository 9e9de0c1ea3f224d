"""A conversation that grows to fill its reserve, while another tenant floods the cache."""

import itertools

from engine import owner

REPLY_TOKEN = 7


def talk(engine, terms, tokens, turn_count, *, first_token=100, reply_tokens=3):
    """Returns each turn's prompt length and hit. The last turn's prompt is `tokens` long."""
    text = itertools.cycle(range(first_token, first_token + 997))
    prompt, turns = [], []
    for turn in range(1, turn_count + 1):
        prompt += itertools.islice(text, tokens * turn // turn_count - len(prompt))
        is_last = turn == turn_count
        hit_tokens = engine.ask("alice", prompt, terms, 1 if is_last else reply_tokens)
        turns.append((len(prompt), hit_tokens))
        prompt += [] if is_last else [REPLY_TOKEN] * reply_tokens
    return prompt, turns


def reserve(engine, tokens):
    """Gives the party this reserve and no more. Returns its terms, and the blocks set aside."""
    ledger = engine.pool.keeper.ledger
    blocks_before = ledger.reserved_blocks
    assert engine.control("reserves", reserves=[{"path": ["acme"], "tokens": tokens}]) == {}
    return {"owner": owner("acme", tokens)}, ledger.reserved_blocks - blocks_before


def flood(engine, prompt_tokens):
    """Sends new prompts until as many blocks as the pool has have been computed."""
    sizing = engine.scheduler.fence.sizing
    for index in range(engine.pool.num_gpu_blocks // sizing.blocks_within(prompt_tokens) + 2):
        engine.ask(f"zoe {index}", [5] * prompt_tokens, {"owner": owner("globex")})


def assert_each_turn_resumed(engine, turns):
    """Every turn hit all the whole blocks that a repeat of the turn before it would have."""
    block_tokens = engine.control("status")["blockTokens"]
    for (previous_tokens, _), (_, hit_tokens) in itertools.pairwise(turns):
        assert hit_tokens >= (previous_tokens - 1) // block_tokens * block_tokens, turns

"""Replays agents' sessions through vLLM's scheduler in virtual time, with and without the plugin.

npx tsc && testing/engines/vllm-python workers/vllm-plugin/testing/replay.py FOLDER

FOLDER holds kv-cache-tester's traces of Claude Code. One token here stands for one of their hashes,
and so for 64 real tokens.
"""

import argparse
import json
import math
import random
import statistics
import subprocess
from collections import deque
from dataclasses import dataclass
from pathlib import Path

from engine import BLOCK, Engine
from tiered import TieredEngine

SCALE = 64
STEP_S = 1.25
"""A step decodes 64 real tokens of each request, at the traces' own speed."""
STEP_TOKENS = 1024
"""So prompts are computed at up to 52,000 real tokens a second."""
MAX_TOKENS = 4224
POOL_BLOCKS = 1024
DURATION_S = 3600
MEAN_BREAK_S = 600
IDS_PER_SESSION = 10**5


@dataclass(frozen=True)
class Turn:
    at_s: float
    prompt: list[int]
    output_tokens: int


@dataclass
class Outcome:
    prompt_tokens: int
    hit_tokens: int
    mean_reply_s: float


def turns_of_one_user(traces, rng):
    """Random sessions, which share no text, with a random break before each."""
    turns, start_s = [], 0
    while start_s < DURATION_S:
        start_s += rng.expovariate(1 / MEAN_BREAK_S)
        first_id = IDS_PER_SESSION * (len(turns) + 1)
        requests = rng.choice(traces)["requests"]
        for request in requests:
            prompt = [first_id + each for each in request["hash_ids"]]
            output_tokens = max(1, math.ceil(request["out"] / SCALE))
            turns.append(Turn(start_s + request["t"], prompt, output_tokens))
        start_s += requests[-1]["t"]
    return [turn for turn in turns if turn.at_s < DURATION_S]


def default_budgets(engine, user_count, tenant_count):
    """Sets the floors, and returns each user's terms, as the gateway's own code gives them."""
    kept_tokens = engine.control("status")["keptTokens"]
    script = Path(__file__).with_name("default-budgets.mjs")
    sizes = [user_count, tenant_count, kept_tokens * SCALE, BLOCK * SCALE]
    budgets = json.loads(subprocess.check_output(["node", script, *map(str, sizes)]))
    reserves = [{**each, "tokens": each["tokens"] // SCALE} for each in budgets["reserves"]]
    assert engine.control("reserves", reserves=reserves) == {}
    terms = []
    for accounts in budgets["accounts"]:
        scaled = [{**each, "capTokens": each["capTokens"] // SCALE} for each in accounts]
        terms.append({"owner": {"party": scaled[-1]["id"], "accounts": scaled, "purgeTags": []}})
    return terms


def replay(users, tier_blocks, tenant_count=None, kept_share=""):
    """Stock vLLM, if there are no tenants. A turn waits for its time and for the turn before."""
    options = {
        "is_fenced": tenant_count is not None,
        "pool_blocks": POOL_BLOCKS,
        "max_tokens": MAX_TOKENS,
        "step_tokens": STEP_TOKENS,
        "environment": {"KVFENCE_KEPT_SHARE": kept_share},
    }
    if tier_blocks:
        engine = TieredEngine(tier_blocks=tier_blocks, copy_steps=0, **options)
    else:
        engine = Engine(**options)
    terms = [None] * len(users)
    if engine.is_fenced:
        terms = default_budgets(engine, len(users), tenant_count)
    waiting = [deque(turns) for turns in users]
    running, replies_s = {}, []
    while running or any(waiting):
        for user, turns in enumerate(waiting):
            if user not in running and turns and turns[0].at_s <= engine.now_s:
                turn = turns.popleft()
                request = engine.add(f"user {user}", turn.prompt, terms[user], turn.output_tokens)
                running[user] = (request, engine.now_s)
        engine.step()
        engine.now_s += STEP_S
        assert engine.now_s < 10 * DURATION_S, "the scheduler is stuck"
        for user in [user for user, (request, _) in running.items() if request.is_finished()]:
            replies_s.append(engine.now_s - running.pop(user)[1])
    prompt_tokens = sum(len(turn.prompt) for turns in users for turn in turns)
    return Outcome(prompt_tokens, sum(engine.hits.values()), statistics.mean(replies_s))


def compare(traces, user_count, seed, options):
    rng = random.Random(seed)
    users = [turns_of_one_user(traces, rng) for _ in range(user_count)]
    texts = [{token for turn in turns for token in turn.prompt} for turns in users]
    overflow = sum(map(len, texts)) / BLOCK / (POOL_BLOCKS + options.tier_blocks)
    stock = replay(users, options.tier_blocks)
    print(
        f"{user_count} users, seed {seed}: {sum(map(len, users))} requests, "
        f"{overflow:.1f} times the memory; stock hits "
        f"{stock.hit_tokens / stock.prompt_tokens:.3f}, replies in {stock.mean_reply_s:.1f} s"
    )
    for tenant_count in options.tenants:
        fenced = replay(users, options.tier_blocks, tenant_count, options.kept_share)
        print(
            f"  {tenant_count} tenants: hits {fenced.hit_tokens / fenced.prompt_tokens:.3f}, "
            f"{fenced.hit_tokens / stock.hit_tokens:.3f} of stock's; "
            f"replies in {fenced.mean_reply_s:.1f} s",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tier-blocks", type=int, default=3 * POOL_BLOCKS, help="0 for no tier")
    parser.add_argument("--kept-share", default="", help="in place of the plugin's default")
    parser.add_argument("--users", type=int, nargs="+", default=[24, 48, 72])
    parser.add_argument("--tenants", type=int, nargs="+", default=[1, 4])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2])
    options = parser.parse_args()
    traces = [json.loads(path.read_text()) for path in sorted(options.folder.glob("*.json"))]
    if not traces:
        parser.error(f"{options.folder} holds no traces")
    for seed in options.seeds:
        for user_count in options.users:
            compare(traces, user_count, seed, options)


if __name__ == "__main__":
    main()

"""Measures the scheduler's CPU for a request with 10,000 prefixes, beside that with 10.

testing/engines/vllm-python workers/vllm-plugin/testing/measure_prefixes.py
"""

import random
import statistics
import time

from engine import BLOCK, WARMUP, Engine, owner

ROUNDS = 21
REQUESTS = 100
COUNTS = (10, 10_000)
OPENING = list(range(1000, 1000 + 30 * BLOCK))
"""All prefixes begin with it, in one partition, and go on for two blocks of their own."""


def engine_holding(count, rng):
    engine = Engine(pool_blocks=100_000, max_tokens=1024, step_tokens=1024)
    registrant = owner("acme", allowance={"id": "acme", "capTokens": 10**9})
    prefixes = [OPENING + rng.choices(range(50_000), k=2 * BLOCK) for _ in range(count)]
    for index, prefix in enumerate(prefixes):
        warmup = {"opening": "o", "group": str(index), "ttlMs": 10**9}
        engine.ask(WARMUP, prefix, {"partition": "app", "owner": registrant, "warmup": warmup})
    return engine, prefixes


def request_us(engine, prefixes, rng):
    prompts = [rng.choice(prefixes) + rng.choices(range(50_000), k=40) for _ in range(REQUESTS)]
    terms = {"morePartitions": ["app"], "owner": owner("acme", user="alice")}
    started = time.process_time()
    hits = {engine.ask("alice", prompt, terms) for prompt in prompts}
    elapsed = time.process_time() - started
    assert hits == {len(prefixes[0])}
    return 1e6 * elapsed / REQUESTS


def main():
    rng = random.Random(1)
    engines = [engine_holding(count, rng) for count in COUNTS]
    rounds = [[request_us(*each, rng) for each in engines] for _ in range(ROUNDS)]
    for count, times in zip(COUNTS, zip(*rounds, strict=True), strict=True):
        print(f"{count} prefixes: {statistics.median(times):.0f} microseconds a request")
    ratios = sorted(many / few for few, many in rounds)
    print(f"ratio {statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})")


if __name__ == "__main__":
    main()

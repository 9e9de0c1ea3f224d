"""Measures what the plugin costs, beside stock vLLM's scheduler in the same process.

testing/engines/vllm-python workers/vllm-plugin/testing/measure.py
"""

import random
import statistics
import time

from engine import BLOCK, Engine, owner

ROUNDS = 9
PROMPT_BLOCKS = 128
PROMPTS = 40


def terms_of(user):
    return {"partition": "p", "owner": owner("acme", user=user)}


def cpu_per_block(is_fenced):
    """From hashing a prompt to freeing its blocks, in a full cache, where each new block evicts."""
    engine = Engine(is_fenced=is_fenced, pool_blocks=4096, max_tokens=4096, step_tokens=4096)
    rng = random.Random(1)

    def fresh():
        return rng.choices(range(50_000), k=PROMPT_BLOCKS * BLOCK + 1)

    def time_us(prompts, expected_hit):
        started = time.process_time()
        hits = {engine.ask("alice", prompt, terms_of("alice")) for prompt in prompts}
        elapsed = time.process_time() - started
        assert hits == {expected_hit}
        return 1e6 * elapsed / (len(prompts) * PROMPT_BLOCKS)

    public = fresh()
    engine.warm("p", public)
    time_us([fresh() for _ in range(PROMPTS)], 0)
    prompts = [fresh() for _ in range(PROMPTS)]
    miss = time_us(prompts, 0)
    hit = time_us(prompts[-1:] * PROMPTS, PROMPT_BLOCKS * BLOCK)
    engine.ask("alice", public, terms_of("alice"))
    return {"miss": miss, "hit": hit, "public hit": time_us([public] * PROMPTS, len(public) - 1)}


def steps_to_finish(kept_share, request_count):
    """The worst case: nothing that is kept gets a hit, and running requests want the whole pool."""
    engine = Engine(
        is_fenced=kept_share is not None,
        pool_blocks=2048,
        max_tokens=1024,
        step_tokens=2048,
        environment={"KVFENCE_KEPT_SHARE": str(kept_share)},
    )
    rng = random.Random(1)
    for _ in range(40):
        engine.ask("idle", rng.choices(range(50_000), k=1000), terms_of("idle"))
    for index in range(request_count):
        prompt = rng.choices(range(50_000), k=rng.randrange(100, 500))
        engine.add(str(index), prompt, terms_of(str(index)), rng.randrange(50, 250))
    steps = most_running = 0
    while engine.scheduler.has_requests():
        engine.step()
        steps += 1
        most_running = max(most_running, len(engine.scheduler.running))
    return steps, most_running


def main():
    rounds = [(cpu_per_block(False), cpu_per_block(True)) for _ in range(ROUNDS)]
    print(f"Scheduler CPU for each block, in microseconds (median of {ROUNDS} rounds)")
    for kind in rounds[0][0]:
        stock, fenced = (statistics.median(pair[side][kind] for pair in rounds) for side in (0, 1))
        ratios = sorted(pair[1][kind] / pair[0][kind] for pair in rounds)
        ratio = f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
        print(f"  {kind}: stock {stock:.1f}, fenced {fenced:.1f}, ratio {ratio}")

    for request_count in (50, 600):
        print(f"{request_count} requests at once on 2,048 blocks")
        stock_steps, _ = steps_to_finish(None, request_count)
        for share in (None, 0.1, 0.25, 0.5):
            steps, most_running = steps_to_finish(share, request_count)
            print(
                f"  {share or 'stock'}: {most_running} running at most, {steps} steps, "
                f"{stock_steps / steps:.2f} times stock's tokens a step"
            )


if __name__ == "__main__":
    main()

"""Published models' caches, as vLLM builds and plans them. KVFENCE_TEST_DATA has their configs."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
from conversation import assert_each_turn_resumed, reserve, talk
from engine import Engine, owner

CONFIGS = sorted(Path(os.environ.get("KVFENCE_TEST_DATA", "")).glob("model-configs/*_config.json"))
UNLOADABLE = {
    "MiniMaxAI--MiniMax-M3": "vLLM knows neither the model type nor the class that it names",
    "stepfun-ai--Step-3.7-Flash": "vLLM has no class of the name that it gives",
    "nvidia--Llama-3_3-Nemotron-Super-49B-v1": "only code in the model's repository can read it",
}
"""vLLM cannot load these configs, with or without the plugin."""
TOKENS = 32_768

pytestmark = pytest.mark.heavy


def name_of(config):
    return config.name.removesuffix("_config.json")


@pytest.fixture(scope="module")
def plans(tmp_path_factory):
    """Planning takes minutes, so KVFENCE_TEST_PLANS can name a folder that keeps the plans."""
    folder = Path(os.environ.get("KVFENCE_TEST_PLANS") or tmp_path_factory.mktemp("plans"))
    wanted = [each for each in CONFIGS if name_of(each) not in UNLOADABLE]
    missing = [each for each in wanted if not (folder / f"{each.name}.pickle").exists()]
    if missing:
        environment = os.environ.copy()
        del environment["VLLM_TARGET_DEVICE"]
        planner = Path(__file__).with_name("plan_models.py")
        subprocess.run([sys.executable, planner, folder, *missing], env=environment, check=True)
    return folder


@pytest.mark.parametrize("config", CONFIGS, ids=name_of)
def test_a_reserve_holds_a_long_conversation_in_little_more_than_it_needs(config, plans):
    if name_of(config) in UNLOADABLE:
        pytest.skip(UNLOADABLE[name_of(config)])
    plan = plans / f"{config.name}.pickle"
    assert plan.exists(), plan.with_suffix(".error").read_text()
    cache, _, hash_tokens = pickle.loads(plan.read_bytes())
    engine = Engine(
        groups=cache.kv_cache_groups,
        pool_blocks=cache.num_blocks - 1,
        hash_tokens=hash_tokens,
        max_tokens=40_960,
        step_tokens=8192,
        environment={"KVFENCE_KEPT_SHARE": "0.5"},
    )
    keeper = engine.pool.keeper
    engine.ask("zoe", [5] * TOKENS, {"owner": owner("globex")})
    needed_blocks = len(keeper.batches)

    # Its cap is its reserve, so it gets nothing beyond that.
    terms, reserved_blocks = reserve(engine, TOKENS)
    prompt, turns = talk(engine, terms, TOKENS, turn_count=12)
    turns.append((TOKENS + 5, engine.ask("alice", [*prompt, 1, 2, 3, 4, 5], terms)))
    status = engine.control("status")
    print(
        f"\n{name_of(config)}: needs {needed_blocks}, reserves {reserved_blocks},",
        f"hits {turns[-1][1]}, checkpoint {status['checkpoint']}, keeps {status['keptTokens']}",
    )
    assert_each_turn_resumed(engine, turns)
    assert reserved_blocks <= 1.5 * needed_blocks
    assert engine.ask("bob", prompt[:4096], {}) == 0

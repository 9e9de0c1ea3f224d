"""The scenarios that kvcache/ also runs, here on vLLM's real scheduler."""

import itertools
from pathlib import Path

import pytest
import yaml
from engine import BLOCK, Engine

FILES = sorted((Path(__file__).parents[3] / "kvcache" / "scenarios").glob("*.yaml"))
MAX_TOKENS = 256
POOL_BLOCKS = 128


def tokens_of(prompt):
    """One more token follows, since vLLM always computes a prompt's last."""
    return [ord(letter) for letter in prompt for _ in range(BLOCK)] + [1]


def path_of(party):
    return list(itertools.accumulate(party.split("/"), lambda outer, name: f"{outer}/{name}"))


class Player:
    def __init__(self, scenario):
        self._caps = scenario.get("caps", {})
        self._blocks = scenario["blocks"]
        self._engine = Engine(
            pool_blocks=POOL_BLOCKS,
            max_tokens=MAX_TOKENS,
            step_tokens=MAX_TOKENS,
            environment={"KVFENCE_KEPT_SHARE": str(self._blocks / POOL_BLOCKS)},
        )
        assert self._engine.control("status")["keptTokens"] == self._blocks * BLOCK
        self._reserve(scenario.get("reserves", {}))
        self._names = {}
        self._in_flight = {}

    def play(self, step):
        before = self._cached_keys()
        outcome = self._act(step)
        evicts = sorted(self._names[key] for key in before - self._cached_keys())
        return {**outcome, "evicts": evicts} if evicts else outcome

    def _reserve(self, sizes):
        reserves = [
            {"path": path_of(party), "tokens": blocks * BLOCK} for party, blocks in sizes.items()
        ]
        assert self._engine.control("reserves", reserves=reserves) == {}

    def _act(self, step):
        engine = self._engine
        if "send" in step or "start" in step:
            return self._start(step.get("send") or step["start"], step)
        if "purge" in step:
            reply = engine.control("purge", tags=[step["purge"]], revision=step["revision"])
            return {"frees": reply["freedBlocks"]}
        if "reserves" in step:
            self._reserve(step["reserves"])
        if "finish" in step:
            engine.abort(self._in_flight.pop(step["finish"]))
        if "register" in step:
            engine.warm(step["register"], tokens_of(step["prompt"]))
        engine.now_s += step.get("wait", 0)
        engine.control("status")
        return {}

    def _start(self, domain, step):
        path = path_of(domain.split("#")[0])
        owner = {
            "party": path[-1],
            "accounts": [
                {"id": each, "capTokens": self._caps.get(each, self._blocks) * BLOCK}
                for each in path
            ],
            "purgeTags": path[:1],
            "revision": step.get("revision", 0),
        }
        terms = {"owner": owner, "partition": step.get("public")}
        prompt = step["prompt"]
        request = self._engine.add(domain, tokens_of(prompt), terms, 1 if "send" in step else 100)
        for index, key in enumerate(request.block_hashes):
            self._names[key] = f"{domain} {prompt[: index + 1]}"
        self._engine.step()
        if "start" in step:
            self._in_flight[domain] = request
        return {"hits": self._engine.hits[request.request_id] // BLOCK}

    def _cached_keys(self):
        return {key for key in self._names if self._engine.pool.get_cached_block(key, [0])}


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_scenario(path):
    scenario = yaml.safe_load(path.read_text())
    player = Player(scenario)
    for number, step in enumerate(scenario["steps"], 1):
        expected = {name: step[name] for name in ("hits", "evicts", "frees") if name in step}
        assert player.play(step) == expected, f"step {number}"


def test_the_scenarios_were_found():
    assert len(FILES) >= 5

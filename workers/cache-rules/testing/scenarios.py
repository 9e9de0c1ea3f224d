"""Plays the scenarios that kvcache/ also runs, on either plugin."""

import itertools
from abc import ABC, abstractmethod
from pathlib import Path

import yaml
from terms import BLOCK, WARMUP

FILES = sorted((Path(__file__).resolve().parents[3] / "kvcache" / "scenarios").glob("*.yaml"))
assert len(FILES) >= 5
OUTCOMES = ("hits", "evicts", "frees", "pins", "held")


def tokens_of(prompt):
    """One more token follows, since an engine always computes a prompt's last."""
    return [ord(letter) for letter in prompt for _ in range(BLOCK)] + [1]


def path_of(party):
    return list(itertools.accumulate(party.split("/"), lambda outer, name: f"{outer}/{name}"))


def group_of(step):
    return f"{step.get('register') or step.get('renew') or step['release']} {step['prompt']}"


class Player(ABC):
    @classmethod
    def play(cls, path):
        scenario = yaml.safe_load(path.read_text())
        player = cls(scenario)
        for number, step in enumerate(scenario["steps"], 1):
            expected = {name: step[name] for name in OUTCOMES if name in step}
            outcome = player._play_step(step)
            assert outcome == expected, f"step {number}: {outcome}, not {expected}"

    def __init__(self, scenario):
        self._caps = scenario.get("caps", {})
        self._blocks = scenario["blocks"]
        self.engine = self.engine_keeping(self._blocks)
        assert self.engine.control("status")["keptTokens"] == self._blocks * BLOCK
        self._reserve(scenario.get("reserves", {}))
        self._names = {}
        self._in_flight = {}
        self._released = {group_of(step) for step in scenario["steps"] if "release" in step}

    @abstractmethod
    def engine_keeping(self, blocks): ...

    @abstractmethod
    def prefill(self, request):
        """Runs it up to its first token. Returns its cached tokens, and its blocks' keys."""

    @abstractmethod
    def hang_up(self, request): ...

    @abstractmethod
    def wait(self, seconds): ...

    @abstractmethod
    def is_cached(self, key): ...

    def _play_step(self, step):
        before = self._cached_keys()
        outcome = self._act(step)
        evicts = sorted(self._names[key] for key in before - self._cached_keys())
        return {**outcome, "evicts": evicts} if evicts else outcome

    def _reserve(self, sizes):
        reserves = [
            {"path": path_of(party), "tokens": blocks * BLOCK} for party, blocks in sizes.items()
        ]
        assert self.engine.control("reserves", reserves=reserves) == {}

    def _act(self, step):
        engine = self.engine
        if "send" in step or "start" in step:
            return self._start(step.get("send") or step["start"], step)
        if "purge" in step:
            reply = engine.control("purge", tags=[step["purge"]], revision=step["revision"])
            return {"frees": reply["freedBlocks"]}
        if "reserves" in step:
            self._reserve(step["reserves"])
        if "finish" in step:
            self.hang_up(self._in_flight.pop(step["finish"]))
        if "register" in step:
            return self._register(step)
        if "renew" in step:
            return {"held": bool(self._renew(group_of(step)))}
        if "release" in step:
            assert engine.control("release", groups=[group_of(step)]) == {}
        self.wait(step.get("wait", 0))
        engine.control("status")
        return {}

    def _renew(self, group):
        return self.engine.control("renew", groups=[group], ttlMs=0)["held"].get(group, {})

    def _register(self, step):
        audience, group = step["register"], group_of(step)
        is_grouped = "by" in step or group in self._released
        warmup = {"opening": group, "ttlMs": 10**9, "group": group if is_grouped else None}
        terms = {"partition": audience, "morePartitions": step.get("within", []), "warmup": warmup}
        if "by" in step:
            owner = self._owner_of(step["by"], step)
            tenant = owner["accounts"][0]
            allowance = {**tenant, "capTokens": tenant["capTokens"] // 2}
            terms["owner"] = {**owner, "allowance": allowance}
        request = self.engine.add(WARMUP, tokens_of(step["prompt"]), terms)
        hits = self._prefill_named(request, audience if "by" in step else "public", step["prompt"])
        pins = sum(self._renew(group).values()) // BLOCK
        return {"hits": hits, "pins": pins} if "by" in step else {}

    def _owner_of(self, domain, step):
        path = path_of(domain.split("#")[0])
        return {
            "party": path[-1],
            "accounts": [
                {"id": each, "capTokens": self._caps.get(each, self._blocks) * BLOCK}
                for each in path
            ],
            "purgeTags": path[:1],
            "revision": step.get("revision", 0),
        }

    def _start(self, domain, step):
        public = step.get("public", [])
        partitions = public if isinstance(public, list) else [public]
        terms = {"owner": self._owner_of(domain, step), "morePartitions": partitions}
        prompt = step["prompt"]
        request = self.engine.add(domain, tokens_of(prompt), terms, 1 if "send" in step else 100)
        if "start" in step:
            self._in_flight[domain] = request
        return {"hits": self._prefill_named(request, domain, prompt)}

    def _prefill_named(self, request, author, prompt):
        """Returns the blocks that it hit."""
        hit_tokens, keys = self.prefill(request)
        for index, key in enumerate(keys):
            self._names.setdefault(key, f"{author} {prompt[: index + 1]}")
        return hit_tokens // BLOCK

    def _cached_keys(self):
        return {key for key in self._names if self.is_cached(key)}

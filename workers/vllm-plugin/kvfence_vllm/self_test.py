"""Judges a vLLM release that the plugin was not tested with, by driving its scheduler."""

import itertools
import json
from typing import TYPE_CHECKING, Any

from vllm.v1.request import Request

from kvfence_cache.actions import answer
from kvfence_cache.refusal import CannotFence
from kvfence_vllm.driver import Driver
from kvfence_vllm.fence import logger
from kvfence_vllm.self_test_scheduler import FLOOD_REQUESTS, REQUEST_BLOCKS, scratch_scheduler

if TYPE_CHECKING:
    from kvfence_vllm.scheduler import FencedScheduler

TESTED_RELEASES = ("0.35.0", "0.36.0")

PARTITION = "public"
PART_BLOCKS = 4
"""The length of a public or a private part. A drafter can cost a hit its last two blocks."""
REPLY_TOKENS = 6
"""Each prompt ends just short of a block, so that its reply fills one."""
FLOOD_REPLY_TOKENS = 256
FIRST_TOKEN = 100
HOUR_MS = 3_600_000


def judge_release(real: "FencedScheduler", version: str) -> None:
    """Raises `CannotFence`, naming the promise, if one is broken or cannot be tried."""
    if version in TESTED_RELEASES:
        return
    promise = "a scheduler can be built"
    try:
        trial = _Trial(scratch_scheduler(real))
        for promise, check in trial.promises.items():  # noqa: B007 (the refusal names it)
            check()
            trial.check_books()
    except _Broken as broken:
        raise CannotFence(
            f"vLLM {version} fails the self-test that {broken.promise or promise}: {broken}"
        ) from None
    except Exception as error:
        raise CannotFence(
            f"vLLM {version} fails the self-test that {promise}: {error!r}"
        ) from error
    logger.info("kvfence was not tested with vLLM %s, which has passed its self-test.", version)


class _Broken(Exception):
    def __init__(self, finding: str, promise: str | None) -> None:
        super().__init__(finding)
        self.promise = promise


def _require(is_kept: bool, finding: str, promise: str | None = None) -> None:
    if not is_kept:
        raise _Broken(finding, promise)


class _Trial:
    """Each check starts from the cache that the one before it left."""

    def __init__(self, scheduler: "FencedScheduler") -> None:
        self._scheduler = scheduler
        self._driver = Driver(scheduler)
        self._block_tokens = scheduler.block_size
        self._max_tokens = REQUEST_BLOCKS * scheduler.block_size
        self._tokens = itertools.count(FIRST_TOKEN)
        self._public = self._fresh_text(PART_BLOCKS * self._block_tokens)
        self._prompt = self._public + self._fresh_question(PART_BLOCKS)
        self._public_hit = 0
        self._owner_hit = 0
        self.promises = {
            "a public prompt is shared": self._check_public_prompt,
            "an owner hits its own prompt": self._check_owner,
            "a stranger hits only the public part": self._check_stranger,
            "a flood evicts no neighbour": self._check_flood,
            "a purge frees its blocks": self._check_purge,
            "a prefix is shared only with its audience": self._check_prefix,
        }

    def check_books(self) -> None:
        pool = self._scheduler.fence.pool
        kept = pool.keeper.batches
        stray_count = sum(
            block.block_hash is not None and block.block_id not in kept for block in pool.blocks
        )
        _require(stray_count == 0, f"found {stray_count}", "nothing is cached past the keeper")

        # One block is vLLM's placeholder, and no request is running.
        unaccounted = pool.num_gpu_blocks - 1 - pool.get_num_free_blocks() - len(kept)
        balance = "block counts balance"
        _require(unaccounted == 0, f"they are off by {unaccounted}", balance)
        is_held_once = all(pool.blocks[block_id].ref_cnt == 1 for block_id in kept)
        _require(is_held_once, "a kept block has a wrong count of references", balance)
        _require(not pool.permits, "the end of a request went unseen", balance)

    def _check_public_prompt(self) -> None:
        self._control("reserves", reserves=[{"path": ["owner"], "tokens": self._max_tokens}])
        warmup = {"opening": "opening", "ttlMs": HOUR_MS}
        self._driver.ask("operator", self._public, {"partition": PARTITION, "warmup": warmup})
        self.check_books()
        self._public_hit = self._ask("owner", self._prompt)
        _require(self._public_hit > 0, "its first reader hit nothing")

    def _check_owner(self) -> None:
        self._owner_hit = self._ask("owner", self._prompt)
        _require(self._owner_hit > len(self._public), f"it hit only {self._owner_hit} tokens")

    def _check_stranger(self) -> None:
        self._require_public_hit(self._ask("stranger", self._prompt))
        outsider_hit = self._driver.ask("outsider", self._prompt, {})
        _require(outsider_hit == 0, f"one with no partition hit {outsider_hit} tokens")

        # Here the first private key is made during the reply, right after a public one.
        short = self._public + self._fresh_question(1)
        requests = [self._add(party, short, REPLY_TOKENS) for party in ("asker", "guesser")]
        self._driver.run()
        last_keys = {request.block_hashes[-1] for request in requests}
        _require(len(last_keys) == len(requests), "two domains' replies have the same key")

    def _check_flood(self) -> None:
        """Its replies are long, so that it fills the pool and requests preempt each other."""
        reply_tokens = min(3 * self._block_tokens, FLOOD_REPLY_TOKENS)
        flood = [
            self._add("flooder", self._fresh_question(REQUEST_BLOCKS - 3), reply_tokens)
            for _ in range(FLOOD_REQUESTS)
        ]
        self._driver.step()
        self._driver.abort(flood[0])
        self._driver.run()
        hit = self._ask("owner", self._prompt)
        _require(hit >= self._owner_hit, f"a hit of {self._owner_hit} tokens fell to {hit}")

    def _check_purge(self) -> None:
        freed_blocks = self._control("purge", tags=["owner"], revision=1)["freedBlocks"]
        _require(freed_blocks > 0, "it freed none")
        self._require_public_hit(self._ask("owner", self._prompt))

    def _check_prefix(self) -> None:
        prefix = self._public + self._fresh_text(PART_BLOCKS * self._block_tokens)
        prompt = prefix + self._fresh_question(1)
        warmup_hits = []
        for audience in ("first", "second"):
            readable = {"partition": audience, "morePartitions": [PARTITION]}
            self._require_public_hit(self._driver.ask("reader", prompt, readable))
            owner = self._terms_of(audience)["owner"]
            owner["allowance"] = owner["accounts"][0]
            warmup = {"opening": "opening", "group": audience, "ttlMs": HOUR_MS}
            terms = {**readable, "owner": owner, "warmup": warmup}
            warmup_hits.append(self._driver.ask(audience, prefix, terms))
            hit = self._driver.ask("reader", prompt, readable)
            _require(hit > len(self._public), f"its first reader hit only {hit} tokens")
        _require(warmup_hits[0] == warmup_hits[1], "a warm-up hit another audience's copy")
        self._control("release", groups=["first", "second"])
        _require(self._scheduler.fence.keeper.prefix_blocks == 0, "a release left blocks")

    def _require_public_hit(self, hit: int) -> None:
        _require(hit == self._public_hit, f"{hit} tokens hit, where {self._public_hit} are public")

    def _ask(self, party: str, prompt: list[int]) -> int:
        return self._driver.ask(party, prompt, self._terms_of(party), REPLY_TOKENS)

    def _add(self, party: str, prompt: list[int], reply_tokens: int) -> Request:
        return self._driver.add(party, prompt, self._terms_of(party), reply_tokens)

    def _terms_of(self, party: str) -> dict[str, Any]:
        account = {"id": party, "capTokens": self._max_tokens}
        owner = {"party": party, "accounts": [account], "purgeTags": [party]}
        return {"owner": owner, "partition": PARTITION}

    def _control(self, action: str, **body: Any) -> dict[str, Any]:
        reply = answer(self._scheduler.fence, action, json.dumps(body).encode())
        _require("error" not in reply, f"the plugin refused {action}")
        return reply

    def _fresh_question(self, blocks: int) -> list[int]:
        return self._fresh_text(blocks * self._block_tokens - REPLY_TOKENS // 2)

    def _fresh_text(self, tokens: int) -> list[int]:
        return [next(self._tokens)] * tokens

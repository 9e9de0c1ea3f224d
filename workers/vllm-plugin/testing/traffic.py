"""One seeded run: a party with a reserve holds conversations, alone or among others."""

import random
from dataclasses import dataclass

from conversations import Others, plan_turns, words
from engine import BLOCK, Engine, owner
from oracles import Authorship, check_conservation


@dataclass(frozen=True)
class Layout:
    kinds: tuple[str, ...]
    reserve_tokens: int = 768
    """By default, room for all that the party ever sends."""
    block_tokens: int = BLOCK
    context_ranks: int = 1
    preemption_chance: float = 0
    """At each step among others, beside the preemptions that a full pool causes."""


@dataclass
class Outcome:
    hits: list[int]
    public_tokens: int
    preemptions: int = 0
    """Of the party's own requests."""


class Run:
    def __init__(self, seed, layout, *, is_fenced=True):
        rng = random.Random(seed)
        self._layout = layout
        self._is_fenced = is_fenced
        self._seed = seed
        self._is_async = rng.random() < 0.5
        self._public = words(rng, rng.choice([64, 70, 79, 80, 81, 130]))
        self._turns = plan_turns(rng, self._public)

    def play(self, *, has_others):
        layout = self._layout
        blocks_per_token = len(layout.kinds) / layout.block_tokens
        # So small that running requests are preempted.
        pool_blocks = int((layout.reserve_tokens + 1000) * blocks_per_token)
        engine = Engine(
            layout.kinds,
            is_fenced=self._is_fenced,
            is_async=self._is_async,
            pool_blocks=pool_blocks,
            block_tokens=layout.block_tokens,
            context_ranks=layout.context_ranks,
            max_tokens=320,
            environment={"KVFENCE_KEPT_SHARE": "0.9"},
        )
        authorship = Authorship(engine)
        engine.on_step = authorship.note_step
        reserves = [{"path": ["acme"], "tokens": layout.reserve_tokens}]
        assert engine.control("reserves", reserves=reserves) == {}
        engine.warm("p", self._public)

        others = Others(engine, random.Random(-self._seed), self._public, self._turns)
        jolts = random.Random(self._seed)
        outcome = Outcome(hits=[], public_tokens=len(self._public))
        terms = {"partition": "p", "owner": owner("acme", layout.reserve_tokens)}
        own_requests = []
        for prompt, output_tokens, abort_at in self._turns:
            request = engine.add("alice", prompt, terms, output_tokens)
            own_requests.append(request)
            while not request.is_finished():
                if has_others:
                    others.act()
                    if layout.preemption_chance and jolts.random() < layout.preemption_chance:
                        engine.preempt_all()
                engine.step()
                if request.num_output_tokens >= abort_at:
                    engine.abort(request)
            outcome.hits.append(engine.hits[request.request_id])
            outcome.preemptions += request.num_preemptions
            self._check(engine)

        for request in others.requests:
            engine.abort(request)
        engine.run()
        self._check(engine)
        for request in own_requests + others.requests:
            authorship.check_keys(request, self._public)
        assert engine.pool.get_usage() == 0
        return outcome

    def _check(self, engine):
        if self._is_fenced:
            check_conservation(engine)

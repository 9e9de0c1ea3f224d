"""One seeded run: a party with a reserve holds conversations, alone or among others."""

import random
from dataclasses import dataclass

from engine import BLOCK, Engine, owner
from oracles import Authorship, check_conservation

TURNS = 8
MAX_PROMPT_TOKENS = 220
OTHERS_AT_ONCE = 24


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


def words(rng, count):
    return rng.choices(range(100, 104), k=count)


class Run:
    def __init__(self, seed, layout, *, is_fenced=True):
        rng = random.Random(seed)
        self._layout = layout
        self._is_fenced = is_fenced
        self._seed = seed
        self._is_async = rng.random() < 0.5
        self._public = words(rng, rng.choice([64, 70, 79, 80, 81, 130]))
        self._turns = self._plan_turns(rng)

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

    def _plan_turns(self, rng):
        """Repeats, follow-ups and forks of two conversations. Some end close to the public part."""
        public = self._public
        starts = [
            public + words(rng, rng.randrange(1, BLOCK)),
            public[: rng.choice([0, 40, len(public)])] + words(rng, rng.randrange(20, 70)),
        ]
        turns = []
        for _ in range(TURNS):
            which = rng.randrange(2)
            prompt = starts[which]
            output_tokens = rng.randrange(1, 24)
            abort_at = rng.randrange(1, 24) if rng.random() < 0.2 else output_tokens
            turns.append((prompt, output_tokens, abort_at))
            longer = prompt + [7] * rng.choice([0, output_tokens]) + words(rng, rng.randrange(20))
            if len(longer) <= MAX_PROMPT_TOKENS and rng.random() < 0.6:
                starts[which] = longer
        return turns


class Others:
    """Other tenants flood the pool, send the party's own prompts, hang up, and are purged."""

    def __init__(self, engine, rng, public, turns):
        self.requests = []
        self._engine = engine
        self._rng = rng
        self._public = public
        self._turns = turns
        self._revision = 0

    def act(self):
        rng, engine = self._rng, self._engine
        live = [each for each in engine.scheduler.requests.values() if each.domain != "alice"]
        if live and rng.random() < 0.1:
            engine.abort(rng.choice(live))
        if rng.random() < 0.03:
            self._revision += 1
            engine.control("purge", tags=[f"t{rng.randrange(3)}"], revision=self._revision)
        if len(live) < OTHERS_AT_ONCE and rng.random() < 0.8:
            self._send()

    def _send(self):
        rng = self._rng
        prompt = rng.choice(
            [
                rng.choice(self._turns)[0],
                self._public + words(rng, rng.randrange(1, BLOCK)),
                words(rng, rng.randrange(1, BLOCK)),
                words(rng, rng.randrange(1, MAX_PROMPT_TOKENS)),
            ]
        )
        tenant, user = f"t{rng.randrange(3)}", f"u{rng.randrange(3)}"
        terms = {"partition": "p", "owner": owner(tenant, 256, user, revision=self._revision)}
        if rng.random() < 0.1:
            del terms["owner"]
        domain = f"{tenant} {user} {self._revision}"
        self.requests.append(self._engine.add(domain, prompt, terms, rng.randrange(1, 90)))

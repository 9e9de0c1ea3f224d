"""Seeded traffic for either plugin: one party's conversations, and what others do meanwhile."""

from terms import BLOCK, REPLY_TOKEN, owner

MAX_PROMPT_TOKENS = 220
OTHERS_AT_ONCE = 24


def words(rng, count):
    return rng.choices(range(100, 104), k=count)


def plan_turns(rng, public, count=8, reply_tokens=24):
    """Repeats, follow-ups and forks of two conversations. Some end close to the public part."""
    starts = [
        public + words(rng, rng.randrange(1, BLOCK)),
        public[: rng.choice([0, 40, len(public)])] + words(rng, rng.randrange(20, 70)),
    ]
    turns = []
    for _ in range(count):
        which = rng.randrange(2)
        prompt = starts[which]
        output_tokens = rng.randrange(1, reply_tokens)
        abort_at = rng.randrange(1, reply_tokens) if rng.random() < 0.2 else output_tokens
        turns.append((prompt, output_tokens, abort_at))
        longer = (
            prompt + [REPLY_TOKEN] * rng.choice([0, output_tokens]) + words(rng, rng.randrange(20))
        )
        if len(longer) <= MAX_PROMPT_TOKENS and rng.random() < 0.6:
            starts[which] = longer
    return turns


class Others:
    """Other tenants flood the pool, send the party's own prompts, hang up, and are purged."""

    def __init__(self, engine, rng, public, turns, reply_tokens=90):
        self.requests = []
        self._engine = engine
        self._rng = rng
        self._public = public
        self._turns = turns
        self._reply_tokens = reply_tokens
        self._revision = 0

    def act(self):
        rng, engine = self._rng, self._engine
        live = [each for each in engine.live() if each.domain != "alice"]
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
        output_tokens = rng.randrange(1, self._reply_tokens)
        self.requests.append(self._engine.add(domain, prompt, terms, output_tokens))

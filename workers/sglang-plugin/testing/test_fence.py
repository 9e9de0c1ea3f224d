"""What is particular to SGLang, on its real scheduler."""

import functools
import itertools
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import server
from engine import Engine
from prefixes import held, read, register, warmup_terms
from sglang.srt.managers.io_struct import ContinueGenerationReqInput, PauseGenerationReqInput
from terms import REPLY_TOKEN, WARMUP, owner

from kvfence_sglang import checks, fence
from kvfence_sglang.self_test import run_self_test

PUBLIC = list(range(100, 170))
PROMPT = PUBLIC + list(range(200, 280))
ALICE = {"partition": "p", "owner": owner("acme")}
BOB = {"partition": "p", "owner": owner("globex")}

_checks = {}


def on_scheduler(*kinds):
    """Makes a test of a function that takes an engine, once for each set of flags."""

    def decorate(check):
        _checks[check.__name__] = check

        @pytest.mark.parametrize("flags", kinds or [server.IN_TURN], ids=" ".join)
        def test(flags):
            server.run(flags, run_check, check.__name__)

        return test

    return decorate


def run_check(name):
    engine = Engine()
    _checks[name](engine)
    engine.empty()


@on_scheduler(server.IN_TURN, server.OVERLAPPED)
def test_requests_that_compute_the_same_blocks_together_keep_one_copy(engine):
    for _ in range(3):
        engine.add("alice", PUBLIC[:40], ALICE, 30)
    engine.run()
    assert engine.control("status")["usedTokens"] == 64
    assert engine.ask("alice", PUBLIC[:40] + [REPLY_TOKEN] * 30, ALICE) == 64


@on_scheduler((*server.FENCED, "--page-size=64"))
def test_a_large_page_is_a_block(engine):
    assert engine.control("status")["blockTokens"] == 64
    engine.warm("p", PUBLIC)
    assert [engine.ask("alice", PROMPT, ALICE, 5) for _ in range(2)] == [64, 128]
    assert engine.ask("bob", PROMPT, BOB) == 64


@on_scheduler()
def test_requests_with_and_without_terms_do_not_meet(engine):
    engine.warm("p", PUBLIC)
    assert [engine.ask("alice", PROMPT, None) for _ in range(2)] == [0, len(PROMPT) - 1]
    assert engine.ask("alice", PROMPT, ALICE) == 64
    for index in range(20):
        engine.ask(f"flood {index}", PROMPT * 2, None)
    assert engine.ask("alice", PROMPT, None) == 0
    assert engine.ask("alice", PROMPT, ALICE) == 144


@on_scheduler()
def test_bad_terms_keep_and_share_nothing(engine):
    engine.warm("p", PUBLIC)
    for terms in ["", "{", 7, {"partition": "p", "owner": {}}, "[" * 100_000]:
        assert [engine.ask("alice", PROMPT, terms) for _ in range(2)] == [0, 0]
    assert engine.control("status")["usedTokens"] == 64


@on_scheduler()
def test_an_adapter_shares_neither_public_nor_private_blocks_with_its_base(engine):
    engine.warm("p", PUBLIC)
    engine.ask("alice", PROMPT, ALICE)
    # SGLang puts an adapter's id in the extra key.
    hits = [engine.ask("alice", PROMPT, ALICE, extra_key="adapter") for _ in range(2)]
    assert hits == [0, 144]


@on_scheduler()
def test_speculative_decoding_is_refused(engine):
    context = SimpleNamespace(
        is_hybrid_ssm=False,
        is_hybrid_swa=False,
        disable_radix_cache=False,
        enable_hierarchical_cache=False,
    )
    checks.check_config(context)
    # A real drafter cannot be loaded on a CPU.
    with (
        patch.object(checks, "get_spec", lambda: SimpleNamespace(speculative_algorithm="EAGLE")),
        pytest.raises(RuntimeError, match="--speculative-algorithm"),
    ):
        checks.check_config(context)


@on_scheduler(server.STOCK)
def test_no_message_stays_tokenized(engine):
    from kvfence_sglang.frontend import forget_rendered_prompts, parallel_prompt_encode

    def is_kept(text):
        tokenizer = engine.scheduler.tokenizer
        parallel_prompt_encode.encode_prompt_segments(tokenizer, ["<|im_start|>", text])
        return text in parallel_prompt_encode._segment_encoder_for(tokenizer).cache

    assert is_kept("A secret.")
    forget_rendered_prompts()
    assert not is_kept("Another secret.")


@on_scheduler(server.IN_TURN, server.OVERLAPPED)
def test_a_retracted_request_keeps_its_reply(engine):
    request = engine.add("alice", PUBLIC, ALICE, 100)
    engine.step_until(lambda: len(request.output_ids) == 50)
    engine.scheduler.pause_generation(PauseGenerationReqInput(mode="retract"))
    engine.abort(request)
    engine.scheduler.continue_generation(ContinueGenerationReqInput())
    engine.run()
    assert request.retraction_count == 1
    assert engine.ask("alice", PUBLIC + [REPLY_TOKEN] * 50, ALICE) == 112


@on_scheduler(server.IN_TURN, server.OVERLAPPED)
def test_a_public_prompt_can_lapse_under_running_and_waiting_requests(engine):
    engine.warm("p", PUBLIC, ttl_ms=1000)
    running = engine.add("alice", PROMPT, ALICE, 20)
    engine.step_until(lambda: running.output_ids)
    waiting = engine.add("bob", PROMPT, BOB)
    waiting.init_next_round_input(engine.cache)
    engine.wait(2)
    engine.run()
    assert (engine.hits[running.rid], engine.hits[waiting.rid]) == (64, 0)
    assert engine.ask("bob", PROMPT, BOB) == 144
    engine.wait(600)
    assert engine.cache.protected_size() == 0


@on_scheduler()
def test_a_flush_drops_everything_and_says_so(engine):
    engine.warm("p", PUBLIC)
    engine.ask("alice", PROMPT, ALICE)
    engine.run()
    before = engine.control("status")
    assert engine.scheduler.flush_cache(empty_cache=False)
    assert engine.control("status")["instanceId"] != before["instanceId"]
    assert engine.control("openings") == {"pinnedTokens": {}}
    assert engine.ask("alice", PROMPT, ALICE) == 0


@on_scheduler(server.IN_TURN, server.OVERLAPPED)
def test_another_keys_copy_of_a_prefix_shows_only_if_partitions_share_a_seed(engine):
    engine.warm("all", PUBLIC)
    assert register(engine, "acme/app", PROMPT) == (64, 144)
    assert [read(engine, each, PROMPT) for each in ("acme/app", "acme/bot")] == [144, 64]
    assert register(engine, "acme/bot", PROMPT, "bot") == (64, 144)
    with patch.object(fence, "public_seed", lambda _: b""):
        hits = [register(engine, each, PROMPT, each)[0] for each in ("globex/a", "globex/b")]
    assert hits == [64, 144]


@on_scheduler(server.IN_TURN, server.OVERLAPPED)
def test_a_warmup_is_not_read_until_it_ends_and_what_withdraws_it_wins(engine):
    engine.warm("all", PUBLIC)
    prefix = PROMPT + PROMPT[::-1]
    withdrawals = [
        lambda _: engine.control("release", groups=["g"]),
        engine.abort,
        lambda _: engine.control("purge", tags=["acme"], revision=1),
    ]
    for withdraw, is_begun in itertools.product(withdrawals, [True, False]):
        warmup = engine.add(WARMUP, prefix, warmup_terms("acme/app", within=()))
        if is_begun:
            engine.step_until(lambda: engine.control("status")["prefixTokens"])
            assert not warmup.finished()
        withdraw(warmup)
        assert read(engine, "acme/app", prefix) == 64
        engine.run()
        assert (held(engine), engine.control("status")["usedTokens"]) == (None, 64)
    assert register(engine, "acme/app", prefix, revision=1, allowance_tokens=160) == (64, None)
    assert engine.control("status")["usedTokens"] == 64
    assert register(engine, "acme/app", prefix, revision=1) == (64, 288)


def reuses_grammar(engine, domain, terms):
    request = engine.add(domain, PUBLIC, terms, 0, sampling={"regex": "[a-c]{3}"})
    is_reused = not engine.scheduler.grammar_manager.has_waiting_grammars()
    if not is_reused:
        request.grammar.result()
    engine.run()
    return is_reused


@on_scheduler()
def test_a_grammar_is_reused_only_within_its_domain(engine):
    reuses = functools.partial(reuses_grammar, engine)
    assert [reuses("alice", ALICE), reuses("alice", ALICE)] == [False, True]
    assert [reuses("bob", BOB), reuses("alice", None), reuses("alice", None)] == [False] * 3
    compiler = engine.scheduler.grammar_manager.grammar_backend.grammar_compiler
    assert compiler.get_cache_size_bytes() == 0
    engine.wait(601)
    assert not reuses("alice", ALICE)


@on_scheduler(server.STOCK)
def test_stock_sglang_shares_grammars(engine):
    assert [reuses_grammar(engine, domain, None) for domain in ("alice", "bob")] == [False, True]


@on_scheduler()
def test_the_self_test_catches_a_shared_namespace(engine):
    with (
        patch.object(fence, "private_seed", lambda *_: b""),
        pytest.raises(RuntimeError, match="a stranger hits only the public part"),
    ):
        run_self_test(engine.cache)


def start():
    server.scheduler()


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--enable-hierarchical-cache", "--enable-hierarchical-cache"),
        ("--context-length=2048", "Lower --context-length"),
    ],
)
def test_it_refuses_by_name(flag, message):
    with pytest.raises(RuntimeError, match=f"kvfence cannot fence.*{message}"):
        server.run((*server.IN_TURN, flag), start)

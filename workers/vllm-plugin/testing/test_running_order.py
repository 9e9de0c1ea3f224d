import copy

import pytest
from engine import Engine, owner
from oracles import Authorship, check_conservation

CHUNK_TOKENS = 32


class PriorityEngine(Engine):
    def __init__(self, *args, **settings):
        super().__init__(*args, **settings)
        self.on_step = Authorship(self).note_step

    def configure(self, config, cache):
        config = copy.copy(config)
        config.scheduler_config = copy.copy(config.scheduler_config)
        config.scheduler_config.policy = "priority"
        config.scheduler_config.long_prefill_token_threshold = CHUNK_TOKENS
        return config


def crowd_a_prefill(engine, first_priority):
    """The pool has room for the first request's next chunk, or for the second's next token."""
    prompt, terms = range(100, 340), {"owner": owner("acme")}
    first = engine.add("alice", prompt, terms, priority=first_priority, arrival_time=1.0)
    engine.step()
    prompt, terms = range(1000, 1000 + CHUNK_TOKENS), {"owner": owner("globex")}
    second = engine.add("zoe", prompt, terms, output_tokens=4, arrival_time=1.0)
    engine.step()
    taken = engine.pool.get_new_blocks(engine.pool.get_num_free_blocks() - 2)
    engine.step()
    engine.pool.free_blocks(taken)
    engine.run()
    return first.num_preemptions, second.num_preemptions


@pytest.mark.parametrize("is_async", [True, False])
@pytest.mark.parametrize(("first_priority", "preemptions"), [(1, (1, 0)), (0, (0, 1))])
def test_a_preempted_request_hits_only_what_was_computed(is_async, first_priority, preemptions):
    engine = PriorityEngine(is_async=is_async)
    assert crowd_a_prefill(engine, first_priority) == preemptions
    check_conservation(engine)


def test_the_status_says_whether_it_orders_by_priority():
    assert PriorityEngine().scheduler.fence.status()["ordersByPriority"] is True
    assert "ordersByPriority" not in Engine().scheduler.fence.status()


@pytest.mark.parametrize("first_priority", [1, 0])
def test_in_vllms_own_order_it_hits_blocks_that_nothing_wrote(monkeypatch, first_priority):
    monkeypatch.setattr("kvfence_vllm.scheduler.put_victims_last", lambda running: None)
    # The oracle has no record of such a block.
    with pytest.raises(KeyError) as failure:
        crowd_a_prefill(PriorityEngine(), first_priority)
    assert failure.traceback[-1].name == "note_step"

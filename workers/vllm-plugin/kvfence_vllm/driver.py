"""Steps one of vLLM's schedulers with no model. The only stand-in is each sampled token."""

import itertools
import json
from collections import deque
from collections.abc import Iterable
from typing import Any

from vllm.sampling_params import SamplingParams
from vllm.utils.hashing import get_hash_fn_by_name
from vllm.v1.core.kv_cache_utils import get_request_block_hasher
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.request import Request, RequestStatus

from kvfence_cache.messages import TERMS_FIELD

SAMPLED_TOKEN = 7
MAX_STEPS = 100_000


class Driver:
    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self.pool = scheduler.kv_cache_manager.block_pool
        self.hits: dict[str, int] = {}
        """The cached tokens that each request was first scheduled with."""
        config = scheduler.vllm_config
        self._hasher = get_request_block_hasher(
            self.pool.hash_block_size,
            get_hash_fn_by_name(config.cache_config.prefix_caching_hash_algo),
            config.num_hash_lookahead_tokens,
        )
        self._ids = itertools.count()
        self._unfinished_steps: deque[tuple[SchedulerOutput, list[list[int]]]] = deque()
        self._steps_ahead = 1 if config.scheduler_config.async_scheduling else 0

    def add(
        self, domain: str, prompt: Iterable[int], terms: Any, output_tokens: int = 1, **fields: Any
    ) -> Request:
        """`terms` is sent as it is, unless it is a dict. With None, there are none."""
        text = json.dumps(terms) if isinstance(terms, dict) else terms
        extra_args = None if terms is None else {TERMS_FIELD: text}
        sampling = SamplingParams(max_tokens=output_tokens, ignore_eos=True, extra_args=extra_args)
        request = Request(
            request_id=str(next(self._ids)),
            prompt_token_ids=list(prompt),
            sampling_params=sampling,
            pooling_params=None,
            cache_salt=domain,
            block_hasher=self._hasher,
            **fields,
        )
        self.scheduler.add_request(request)
        return request

    def on_step(self, output: SchedulerOutput) -> None:
        """Called where the model would run."""

    def worker_report(self, output: SchedulerOutput) -> dict[str, Any]:
        """More fields of the step's result, such as a connector's."""
        return {}

    def step(self) -> None:
        output = self.scheduler.schedule()
        for new in output.scheduled_new_reqs:
            self.hits.setdefault(new.req_id, new.num_computed_tokens)
        self.on_step(output)
        requests = [self.scheduler.requests[each] for each in output.num_scheduled_tokens]
        sampled = [[] if request.is_prefill_chunk else [SAMPLED_TOKEN] for request in requests]
        self._unfinished_steps.append((output, sampled))
        while len(self._unfinished_steps) > self._steps_ahead:
            self._finish(*self._unfinished_steps.popleft())

    def run(self) -> None:
        for _ in range(MAX_STEPS):
            if not self.scheduler.has_requests():
                return
            self.step()
        raise RuntimeError("the scheduler is stuck")

    def ask(
        self, domain: str, prompt: Iterable[int], terms: Any, output_tokens: int = 1, **fields: Any
    ) -> int:
        """Runs one request to its end, and returns its cached tokens."""
        request = self.add(domain, prompt, terms, output_tokens, **fields)
        self.run()
        return self.hits[request.request_id]

    def abort(self, request: Request) -> None:
        self.scheduler.finish_requests(request.request_id, RequestStatus.FINISHED_ABORTED)

    def _finish(self, output: SchedulerOutput, sampled: list[list[int]]) -> None:
        ids = list(output.num_scheduled_tokens)
        report = self.worker_report(output)
        result = ModelRunnerOutput(req_ids=ids, sampled_token_ids=sampled, **report)
        self.scheduler.update_from_output(output, result)

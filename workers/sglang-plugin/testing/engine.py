"""Drives SGLang's real event loop, a step at a time. The only stand-in is the model's forward."""

import itertools
import json
from array import array
from types import SimpleNamespace

import server

# isort: split
import torch
from oracle import Authorship
from sglang.srt.layers.logits_processor import LogitsProcessorOutput
from sglang.srt.managers.io_struct import AbortReq, RpcReqInput, TokenizedGenerateReqInput
from sglang.srt.managers.req import Req
from sglang.srt.managers.utils import GenerationBatchResult
from sglang.srt.observability.req_time_stats import APIServerReqTimeStats
from sglang.srt.sampling.sampling_params import SamplingParams
from terms import REPLY_TOKEN, WARMUP

from kvfence_cache.settings import read_settings
from kvfence_sglang import scheduler as hooks
from kvfence_sglang.cache import FencedCache
from kvfence_sglang.calls import CONTROL_METHOD

clock = SimpleNamespace(now_s=1.0, monotonic=lambda: clock.now_s)
hooks.time = clock
_ids = itertools.count()


class Engine:
    """Takes over this process's scheduler, and empties it."""

    def __init__(self, kept_share=0.25):
        self.scheduler = scheduler = server.scheduler()
        self.cache = scheduler.tree_cache
        self.is_fenced = isinstance(self.cache, FencedCache)
        self.hits = {}
        """The cached tokens that each request was first scheduled with."""
        self._requests = []
        self._authorship = Authorship(scheduler.req_to_token_pool)
        scheduler.model_worker.forward_batch_generation = self._forward
        scheduler.increment_scheduler_iterations = self._make_step_last
        scheduler._create_generation_req = self._note_request
        scheduler.load_snapshot_writer = None
        for sender in ("send_to_tokenizer", "send_to_detokenizer"):
            getattr(scheduler.ipc_channels, sender).socket = None

        self.empty()
        assert scheduler.flush_cache(empty_cache=False)
        if self.is_fenced:
            settings = read_settings({"KVFENCE_KEPT_SHARE": str(kept_share)})
            self.cache.open_fence(settings, scheduler.model_config.context_len)

    def add(self, domain, prompt, terms, output_tokens=1, sampling=None, **fields):
        """`terms` is sent as it is, unless it is a dict. With None, there are none."""
        text = json.dumps(terms) if isinstance(terms, dict) else terms
        parameters = SamplingParams(
            max_new_tokens=output_tokens,
            temperature=0,
            custom_params=None if terms is None else {"kvfence": text},
            **(sampling or {}),
        )
        parameters.normalize(self.scheduler.tokenizer)
        unused = ("input_text", "input_embeds", "mm_inputs", "token_type_ids", "token_ids_logprob")
        message = TokenizedGenerateReqInput(
            rid=f"{next(_ids)}.",
            input_ids=array("q", prompt),
            sampling_params=parameters,
            cache_salt=domain,
            return_logprob=False,
            logprob_start_len=-1,
            top_logprobs_num=0,
            stream=False,
            time_stats=APIServerReqTimeStats(),
            **{**dict.fromkeys(unused), **fields},
        )
        self.scheduler.process_input_requests([message])
        request = self._requests[-1]
        request.domain = domain
        return request

    def live(self):
        self._requests = [each for each in self._requests if not each.finished()]
        return self._requests

    def step(self):
        self.scheduler.gracefully_exit = False
        self.scheduler.run_event_loop()
        self.scheduler.gracefully_exit = False

    def step_until(self, is_done):
        for _ in range(10_000):
            if is_done():
                return
            self.step()
        raise AssertionError("the scheduler is stuck")

    def run(self):
        """Ends with an idle step, in which SGLang checks that no slot is lost or doubled."""
        self.step_until(self.scheduler.is_fully_idle)
        self.step()

    def empty(self):
        self.scheduler.abort_request(AbortReq(abort_all=True))
        self.run()

    def ask(self, domain, prompt, terms, output_tokens=1, **fields):
        """Runs one request to its end, and returns its cached tokens."""
        request = self.add(domain, prompt, terms, output_tokens, **fields)
        self.step_until(request.finished)
        return self.hits[request.rid]

    def warm(self, partition, prompt, name="opening", ttl_ms=10**9):
        warmup = {"opening": name, "ttlMs": ttl_ms}
        return self.ask(WARMUP, prompt, {"partition": partition, "warmup": warmup})

    def abort(self, request):
        """A running request takes one more step."""
        self.scheduler.abort_request(AbortReq(rid=request.rid))

    def wait(self, seconds):
        clock.now_s += seconds
        self.scheduler.ingest_requests()

    def control(self, action, **body):
        if not self.is_fenced:
            return {}
        parameters = {"rank": 0, "action": action, "body": json.dumps(body)}
        call = RpcReqInput(method=CONTROL_METHOD, parameters=parameters)
        return json.loads(self.scheduler._request_dispatcher(call).message)

    def _make_step_last(self):
        self.scheduler.gracefully_exit = True

    def _note_request(self, _message, *args, **kwargs):
        self._requests.append(Req(*args, **kwargs))
        return self._requests[-1]

    def _forward(self, batch, **_options):
        if batch.forward_mode.is_extend():
            for request, hit_tokens in zip(batch.reqs, batch.prefix_lens, strict=True):
                self.hits.setdefault(request.rid, hit_tokens)
        self._authorship.note_step(batch)
        return GenerationBatchResult(
            logits_output=LogitsProcessorOutput(next_token_logits=None),
            next_token_ids=torch.full((len(batch.reqs),), REPLY_TOKEN),
        )

"""vLLM's own scheduler, with a fence around its cache. Name it with `--scheduler-cls`."""

import os
import time
from collections.abc import Callable
from typing import Any, ClassVar

import vllm
from vllm.config import VllmConfig
from vllm.v1.core.block_pool import BlockPool
from vllm.v1.core.kv_cache_manager import KVCacheBlocks
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.request import Request

from kvfence_cache.settings import read_settings
from kvfence_vllm import checks, self_test
from kvfence_vllm.fence import Fence, logger
from kvfence_vllm.layers import cached_groups, check_layers
from kvfence_vllm.pool import FencedPool
from kvfence_vllm.running_order import put_victims_last
from kvfence_vllm.sizing import size_pool
from kvfence_vllm.tier import HostTier
from kvfence_vllm.tier_survey import survey_connectors

SPARE_BLOCKS_PER_GROUP = 2
"""For a drafter's tokens."""


class FencedScheduler(Scheduler):
    now_s: ClassVar[Callable[[], float]] = staticmethod(time.monotonic)

    def __new__(cls, vllm_config: VllmConfig, *args: Any, **kwargs: Any) -> "FencedScheduler":
        is_async = vllm_config.scheduler_config.async_scheduling
        return super().__new__(AsyncFencedScheduler if is_async else cls)

    def __init__(
        self, vllm_config: VllmConfig, *args: Any, is_scratch: bool = False, **kwargs: Any
    ) -> None:
        """A scratch scheduler is the self-test's, which takes no settings and logs nothing."""
        checks.check_internals()
        checks.check_overrides(type(self), AsyncScheduler)
        checks.check_overrides(FencedPool, BlockPool)
        checks.check_config(vllm_config, vllm.envs.VLLM_PLUGINS)
        settings = read_settings({} if is_scratch else os.environ)
        super().__init__(vllm_config, *args, **kwargs)

        coordinator = self.kv_cache_manager.coordinator
        check_layers(coordinator)
        survey = survey_connectors(self)
        kept_share = settings.kept_share_beside_tier if survey.offloader else settings.kept_share
        # One block is vLLM's placeholder.
        pool_blocks = coordinator.block_pool.num_gpu_blocks - 1
        request_blocks = sum(
            group.max_allocated_blocks_per_request(vllm_config) + SPARE_BLOCKS_PER_GROUP
            for group in self.kv_cache_config.kv_cache_groups
        )
        sizing = size_pool(
            pool_blocks,
            request_blocks,
            cached_groups(coordinator).values(),
            kept_share,
        )
        parts = (coordinator, sizing, settings.idle_ttl_s, type(self).now_s)
        tier = HostTier(survey.offloader, *parts) if survey.offloader else None
        if tier and vllm.__version__ not in self_test.TESTED_RELEASES:
            # The self-test drives no connector. The fence stays on, but nothing is claimed of it.
            survey.unfenced.append("OffloadingConnector of an untested vLLM release")
        orders_by_priority = self.scheduler_config.policy == "priority"
        self.fence = Fence(*parts, tier, survey, orders_by_priority=orders_by_priority)
        if is_scratch:
            return
        self_test.judge_release(self, vllm.__version__)
        logger.info(
            "kvfence keeps %d of %d blocks, which is %d tokens.",
            sizing.kept_blocks,
            pool_blocks,
            sizing.tokens_in(sizing.kept_blocks),
        )
        if sizing.kept_blocks < int(kept_share * pool_blocks):
            logger.warning("That is under KVFENCE_KEPT_SHARE, so that --max-model-len still fits.")

    def add_request(self, request: Request) -> None:
        # A request with streamed input is added again for each piece.
        if request.request_id not in self.requests:
            self.fence.begin(request)
        super().add_request(request)

    def schedule(self, *args: Any, **kwargs: Any) -> SchedulerOutput:
        self.fence.expire()
        if self.fence.orders_by_priority:
            put_victims_last(self.running)
        return super().schedule(*args, **kwargs)

    def reset_prefix_cache(self, *args: Any, **kwargs: Any) -> bool:
        is_reset = super().reset_prefix_cache(*args, **kwargs)
        if not self.fence.pool.keeper.batches:
            self.fence.note_reset()
        return is_reset

    def _free_blocks(self, request: Request) -> None:
        super()._free_blocks(request)
        self.fence.pool.note_end(request)
        self.fence.end(request)

    def _get_local_prefix_cache_hit(
        self, request: Request, *args: Any, **kwargs: Any
    ) -> tuple[KVCacheBlocks, int, int, bool]:
        blocks, hit_tokens, fork_tokens, has_diverged = super()._get_local_prefix_cache_hit(
            request, *args, **kwargs
        )
        self.fence.note_hit(request)
        if request.num_preemptions > 0:
            # vLLM would take the place where it was preempted for a fork, and keep a checkpoint
            # there. Its owner's later hits would then depend on who else was running.
            fork_tokens = request.shared_prefix_boundary
        else:
            pool = self.fence.pool
            pool.note_hit(request, hit_tokens)
            if self.fence.tier:
                self.fence.tier.note_gpu_hit(request, hit_tokens)
            if fork_tokens and pool.checkpoints.is_in_last_reply(request, hit_tokens, fork_tokens):
                # vLLM takes the end of each reply for a fork too, and would keep a second
                # checkpoint for every turn.
                fork_tokens = 0
        return blocks, hit_tokens, fork_tokens, has_diverged

    def _mamba_block_aligned_split(
        self,
        request: Request,
        num_new_tokens: int,
        num_new_local_computed_tokens: int = 0,
        num_external_computed_tokens: int = 0,
    ) -> int:
        hits = (num_new_local_computed_tokens, num_external_computed_tokens)
        step_tokens: int = super()._mamba_block_aligned_split(request, num_new_tokens, *hits)
        checkpoints = self.fence.pool.checkpoints
        if checkpoints.alignment_tokens <= self.cache_config.block_size:
            return step_tokens
        # vLLM ends a step at the prompt's last small block. A hit needs the state at its last large
        # one, which would be saved only if the load happened to end a step there.
        tokens_left = checkpoints.end_of(request) - request.num_computed_tokens - sum(hits)
        return int(tokens_left) if 0 < tokens_left < step_tokens else step_tokens


class AsyncFencedScheduler(FencedScheduler, AsyncScheduler):
    def _preempt_request(self, request: Request, *args: Any, **kwargs: Any) -> None:
        # A block that the step in flight fills is cached only if the request is still running when
        # that step returns. If it is the last step, others' load would cost the owner that block.
        # The count leaves out drafted tokens, as vLLM's does when it schedules a step.
        settled_tokens = min(request.num_computed_tokens, request.num_tokens)
        self.kv_cache_manager.cache_blocks(request, settled_tokens)
        super()._preempt_request(request, *args, **kwargs)

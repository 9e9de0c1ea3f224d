"""What must hold after every step, checked from vLLM's own tables."""

from collections import Counter

from engine import BLOCK, WARMUP

from kvfence_vllm.layers import Kind, cached_groups


def check_conservation(engine):
    """Each block is free, withheld or in use, and its count of references is exact."""
    pool, keeper = engine.pool, engine.pool.keeper
    managers = engine.scheduler.kv_cache_manager.coordinator.single_type_managers
    uses = Counter(
        block.block_id
        for manager in managers
        for blocks in manager.req_to_blocks.values()
        for block in blocks
    )
    free = {block.block_id for block in pool.free_block_queue.get_all_free_blocks()}
    for block in pool.blocks[1:]:
        number = block.block_id
        is_withheld = number in keeper.withheld
        assert (number in free) + is_withheld + (number in uses) == 1, "a block is lost or doubled"
        assert block.ref_cnt == uses[number] + is_withheld
        assert (block.block_hash is not None) == (number in keeper.batches)
    assert len(keeper.batches) <= keeper.ledger.charged_blocks
    assert len(keeper.batches) <= engine.scheduler.fence.sizing.ceiling_blocks


class Authorship:
    """Follows who computed each block, and which domains have held each key."""

    def __init__(self, engine):
        self._scheduler = engine.scheduler
        self._contents = {}
        """By block: the request that last wrote it, and up to which token."""
        self._admissions = set()
        self._domains_by_key = {}

    def note_step(self, output):
        # The worker copies blocks before it computes anything.
        copies = output.kv_cache_block_copies or ()
        self._contents |= {each.dst_block_id: self._contents[each.src_block_id] for each in copies}
        before = dict(self._contents)
        for request_id, count in output.num_scheduled_tokens.items():
            request = self._scheduler.requests[request_id]
            is_admitted = (request_id, request.num_preemptions) not in self._admissions
            self._admissions.add((request_id, request.num_preemptions))
            start, end = request.num_computed_tokens - count, request.num_computed_tokens
            for group in cached_groups(self._scheduler.kv_cache_manager.coordinator).values():
                blocks, size = group.manager.req_to_blocks[request_id], group.block_tokens
                if group.kind is Kind.STATE:
                    if is_admitted and start > 0:
                        author, until = before[blocks[(start - 1) // size].block_id]
                        assert until == start, "a hit has the state of another place"
                        self._check_read(request, author, start)
                    self._contents[blocks[(end - 1) // size].block_id] = (request, end)
                    continue
                for index, block in enumerate(blocks[: -(-start // size)] if is_admitted else ()):
                    if not block.is_null:
                        author, until = self._contents[block.block_id]
                        read_until = min(start, (index + 1) * size)
                        assert until >= read_until, "a hit reads what nobody has computed"
                        self._check_read(request, author, read_until)
                for block in blocks[start // size :]:
                    self._contents[block.block_id] = (request, end)
        for saved in (getattr(output, "mamba_prefill_checkpoints", None) or {}).values():
            for request_id, (offset, block_id) in saved.items():
                request = self._scheduler.requests[request_id]
                start = request.num_computed_tokens - output.num_scheduled_tokens[request_id]
                self._contents[block_id] = (request, start + offset)

    def check_keys(self, request, public_tokens):
        """Only a key for nothing but registered tokens may be equal across domains."""
        tokens = request.all_token_ids[:]
        for index, key in enumerate(request.block_hashes):
            end = (index + 1) * BLOCK
            if tokens[:end] != public_tokens[:end]:
                holder = self._domains_by_key.setdefault(key, request.domain)
                assert holder == request.domain, "a private key is equal across domains"

    def _check_read(self, reader, author, end):
        assert author.domain in (reader.domain, WARMUP), "a hit crossed a domain"
        assert author.all_token_ids[:end] == reader.all_token_ids[:end], "a hit has other tokens"

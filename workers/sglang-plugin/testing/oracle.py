"""Stands in for the KV pool's contents, and checks each slot that a step reads."""

import numpy as np
import server
from terms import REPLY_TOKEN, WARMUP


class Authorship:
    """A slot holds the domain that wrote it, and a digest of the tokens up to its own."""

    def __init__(self, rows):
        self._rows = rows.req_to_token.numpy()
        self._digests = np.zeros(2 * server.POOL_TOKENS, dtype=np.int64)
        self._authors = np.zeros(2 * server.POOL_TOKENS, dtype=np.int64)
        self._weights = np.random.default_rng(0).integers(2**32, size=server.CONTEXT_TOKENS)

    def note_step(self, batch):
        ends = batch.seq_lens.tolist()
        starts = batch.prefix_lens if batch.forward_mode.is_extend() else [end - 1 for end in ends]
        rows = [self._rows[row] for row in batch.req_pool_indices.tolist()]
        work = list(zip(batch.reqs, rows, starts, ends, strict=True))
        for request, row, start, end in work:
            self._digests[row[start:end]] = self._digests_of(request)[start:end]
            self._authors[row[start:end]] = hash(request.domain)
        for request, row, start, end in work:
            is_right = self._digests[row[:end]] == request.digests[:end]
            assert is_right.all(), "a request read the KV of other tokens"
            authors = self._authors[row[:start]]
            is_allowed = (authors == hash(request.domain)) | (authors == hash(WARMUP))
            assert is_allowed.all(), "a request read the KV of another domain"

    def _digests_of(self, request):
        if not hasattr(request, "digests"):
            tokens = np.full(server.CONTEXT_TOKENS, REPLY_TOKEN)
            tokens[: len(request.origin_input_ids)] = request.origin_input_ids
            request.digests = np.cumsum(tokens * self._weights)
        return request.digests

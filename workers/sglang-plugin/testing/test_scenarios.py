"""The scenarios that kvcache/ and the vLLM plugin also run, here on SGLang's real scheduler."""

import pytest
import server
from engine import Engine
from scenarios import FILES, Player
from terms import BLOCK


class SglangPlayer(Player):
    def engine_keeping(self, blocks):
        return Engine(kept_share=blocks * BLOCK / server.POOL_TOKENS)

    def prefill(self, request):
        self.engine.step_until(lambda: request.output_ids)
        keys = request.kvfence_permit.keys(len(request.origin_input_ids) // BLOCK)
        return self.engine.hits[request.rid], keys

    def hang_up(self, request):
        self.engine.abort(request)
        self.engine.step_until(request.finished)

    def wait(self, seconds):
        self.engine.wait(seconds)

    def is_cached(self, key):
        return key in self.engine.cache.fence.store


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_scenario(path):
    server.run(server.IN_TURN, SglangPlayer.play, path)

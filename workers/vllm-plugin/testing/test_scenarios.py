"""The scenarios that kvcache/ and the SGLang plugin also run, here on vLLM's real scheduler."""

import pytest
from engine import Engine
from scenarios import FILES, Player

MAX_TOKENS = 256
POOL_BLOCKS = 128


class VllmPlayer(Player):
    def engine_keeping(self, blocks):
        return Engine(
            pool_blocks=POOL_BLOCKS,
            max_tokens=MAX_TOKENS,
            step_tokens=MAX_TOKENS,
            environment={"KVFENCE_KEPT_SHARE": str(blocks / POOL_BLOCKS)},
        )

    def prefill(self, request):
        keys = list(request.block_hashes)
        self.engine.step()
        return self.engine.hits[request.request_id], keys

    def hang_up(self, request):
        self.engine.abort(request)

    def wait(self, seconds):
        self.engine.now_s += seconds

    def is_cached(self, key):
        return self.engine.pool.get_cached_block(key, [0])


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_scenario(path):
    VllmPlayer.play(path)

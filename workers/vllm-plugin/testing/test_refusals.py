"""What the plugin cannot fence stops vLLM at start, by name."""

from unittest.mock import patch

import pytest
from engine import HITS_INSIDE_BLOCKS, Engine, config_of
from vllm.v1.core.block_pool import BlockPool

from kvfence_cache.refusal import CannotFence
from kvfence_vllm import layers


def test_a_new_parameter_that_the_plugin_would_drop():
    with (
        patch.object(BlockPool, "touch", lambda self, blocks, *, pin=False: None),
        pytest.raises(CannotFence, match=r"BlockPool\.touch has gained `pin`"),
    ):
        Engine()


def test_a_new_way_to_cache_a_block():
    def cache_early(self, key, block):
        self._insert_block_hash(key, block, num_tokens=16)

    with (
        patch.object(BlockPool, "cache_early", cache_early, create=True),
        pytest.raises(CannotFence, match=r"BlockPool\.cache_early"),
    ):
        Engine()


@pytest.mark.parametrize("replacement", [None, lambda self, block_ids: None])
def test_an_internal_that_has_changed(replacement):
    with (
        patch.object(BlockPool, "touch", replacement),
        pytest.raises(CannotFence, match=r"BlockPool\.touch"),
    ):
        Engine()


@pytest.mark.parametrize(
    ("name", "value", "flag"),
    [
        ("enable_prefix_caching", False, "--enable-prefix-caching"),
        ("prefix_caching_hash_algo", "xxhash", "--prefix-caching-hash-algo xxhash"),
    ],
)
def test_a_cache_setting(name, value, flag):
    with (
        patch.object(config_of(512, 128).cache_config, name, value),
        pytest.raises(CannotFence, match=flag),
    ):
        Engine()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("VLLM_PLUGINS", "another"),
        ("KVFENCE_KEPT_SHARE", "25%"),
        ("KVFENCE_KEPT_SHARE", "1"),
        ("KVFENCE_KEPT_SHARE", "nan"),
        ("KVFENCE_IDLE_TTL_MS", "0"),
    ],
)
def test_a_variable(name, value):
    with pytest.raises(CannotFence, match=name):
        Engine(environment={name: value})


def test_a_pool_with_nothing_to_keep():
    with pytest.raises(CannotFence, match="--max-model-len"):
        Engine(pool_blocks=40)


def test_a_kind_of_layer():
    with (
        patch.object(layers, "KINDS", {"FullAttentionManager": layers.Kind.FULL}),
        pytest.raises(CannotFence, match="SlidingWindowManager"),
    ):
        Engine(("full", "window"))


@pytest.mark.skipif(HITS_INSIDE_BLOCKS, reason="this release takes them safely")
def test_hits_that_end_inside_a_block():
    with pytest.raises(CannotFence, match="--prefix-match-unit"):
        Engine(("full", "mamba"), block_tokens=32)

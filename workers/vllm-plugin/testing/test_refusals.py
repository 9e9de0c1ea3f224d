"""What the plugin cannot fence stops vLLM at start, by name."""

from unittest.mock import patch

import pytest
import vllm
from engine import Engine, config_of
from vllm.v1.core.block_pool import BlockPool

from kvfence_cache.refusal import CannotFence
from kvfence_vllm import layers


@pytest.mark.parametrize("version", ["0.29.1", "0.37.0rc1", "1.0.0", "dev"])
def test_an_unknown_version(version):
    with patch.object(vllm, "__version__", version), pytest.raises(CannotFence, match=version):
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
        patch.object(layers, "FENCEABLE_MANAGERS", {"FullAttentionManager"}),
        pytest.raises(CannotFence, match="SlidingWindowManager"),
    ):
        Engine(("full", "window"))


def test_hits_that_end_inside_a_block():
    with pytest.raises(CannotFence, match="--prefix-match-unit"):
        Engine(("full", "mamba"), block_tokens=32)

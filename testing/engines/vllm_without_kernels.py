"""Runs vLLM's OpenAI server on a CPU from the PyPI wheel, which has kernels only for CUDA.

    python vllm_without_kernels.py MODEL [vllm serve flags]

Real: the HTTP server, request models, chat renderer, tokenizer, tool parsers, scheduler, block
hashing, KV cache manager, CPU worker, model code and weights. Attention reads the blocks that the
scheduler assigns, so a cache hit skips real work and a wrong hit gives wrong text.

Replaced, in memory only:
- The native operators marked @operator below, by plain PyTorch. A seed repeats its own output,
  but not that of a native build.
- The demand for Triton on x86. The model runner is the one vLLM uses on CPUs without Triton.
- The CPU kernel's rule that a block is a multiple of 32 tokens, so that blocks can hold 16.
- The spawning of the engine's process, by a fork, which saves importing vLLM a second time.
- Under --kv-offloading-size, the copying of blocks to and from host memory, by a plain copy.
- Under --kv-transfer-config with NIXL, its progress thread's spinning, by waiting for events.
- torch.compile, by running the same functions uncompiled.
- The defaults in ENVIRONMENT and FLAGS, which the caller can override.
- Under VLLM_BATCH_INVARIANT=1, which vLLM has only for GPUs, matrix products and attention by
  versions whose rounding does not depend on the batch, or on how much of a prompt was cached.

Written for vLLM 0.35 and 0.36, and unquantized Llama-style and BERT models. There is no speculative
decoding, sliding window or tensor parallelism, and the timings say little about a real deployment.
"""

import os
import sys
from unittest.mock import patch

ENVIRONMENT = {
    "VLLM_TARGET_DEVICE": "cpu",
    # Contact nothing but loopback.
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    # Keep the worker inside the engine's process, on one thread.
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "OMP_NUM_THREADS": "1",
}
FLAGS = [
    "--host=127.0.0.1",
    "--enforce-eager",
    "--dtype=float32",
    "--block-size=16",
    f"--kv-cache-memory-bytes={2**30}",
    # Use vLLM's own PyTorch versions of the norm, rotary and activation layers.
    '--compilation-config={"custom_ops": ["none"]}',
]

# Where vLLM spawns its engine process, that imports this file again. Everything outside the last
# block therefore applies to both processes. The environment has to be set before the imports.
for name, value in ENVIRONMENT.items():
    os.environ.setdefault(name, value)

import torch
from vllm import envs
from vllm.platforms import current_platform

ATTENTION_TILE = 16
NIXL_WAIT_MICROSECONDS = 10_000


def operator(function):
    """Puts a function where vLLM looks for the native operator of that name."""
    setattr(torch.ops._C, function.__name__, function)
    return function


def spans(requests, starts):
    """Yields each request's row in the runner's state, and its range in the batch's tokens."""
    starts = starts.tolist()
    return zip(requests.tolist(), starts, starts[1:])


@operator
def init_cpu_memory_env(nodes):
    """NUMA placement affects only speed."""


@operator
def get_scheduler_metadata(*_):
    """This divides attention among native threads. It is unrelated to the request scheduler."""


@operator
def prepare_prefill_inputs_cpu(inputs, _lookahead, requests, starts, tokens, prompt_len, computed):
    for request, start, end in spans(requests, starts):
        done = int(computed[request])
        if done < prompt_len[request]:
            inputs[start:end] = tokens[request, done : done + end - start]


@operator
def prepare_pos_seq_lens_cpu(requests, starts, computed, positions, lengths):
    lengths.zero_()
    for row, (request, start, end) in enumerate(spans(requests, starts)):
        done = int(computed[request])
        positions[start:end] = torch.arange(done, done + end - start)
        lengths[row] = done + end - start


@operator
def combine_sampled_and_draft_tokens_cpu(
    inputs, requests, latest, starts, lengths, prompt_len, _drafts, _offsets, logit_count, _new
):
    assert logit_count == len(requests), "speculative decoding is not supported"
    last = starts[1 : len(requests) + 1].long() - 1
    decoding = lengths[: len(requests)] > prompt_len[requests]
    inputs[last[decoding]] = latest[requests[decoding]].flatten().to(inputs.dtype)
    return last


@operator
def gather_block_table_cpu(table, output, requests, block_counts, _rows):
    for row, request in enumerate(requests.tolist()):
        count = int(block_counts[request])
        output[row, :count] = table[request, :count]


@operator
def compute_slot_mapping_cpu(table, slots, requests, starts, positions, block_size, enabled, pad):
    slots.fill_(pad)
    if enabled:
        for request, start, end in spans(requests, starts):
            at = positions[start:end]
            slots[start:end] = table[request, at // block_size] * block_size + at % block_size


@operator
def cpu_attn_reshape_and_cache(keys, values, key_cache, value_cache, slots, *_):
    """Both caches have the shape [block, head, token in block, channel]."""
    (rows,) = torch.where(slots >= 0)
    block_size = key_cache.shape[2]
    blocks, offsets = slots[rows] // block_size, slots[rows] % block_size
    key_cache[blocks, :, offsets] = keys[rows]
    value_cache[blocks, :, offsets] = values[rows]


@operator
def cpu_attention_with_kv_cache(
    queries, key_cache, value_cache, output, starts, lengths, scale, causal, alibi, window, table,
    softcap, _metadata, sinks, *_,
):
    plain = alibi is None and window == -1 and not softcap and sinks is None
    assert plain, "only plain attention is supported"
    attention = attend_in_tiles if envs.VLLM_BATCH_INVARIANT else attend
    if not causal:
        attention = attend_both_ways
    block_size = key_cache.shape[2]
    for row, (length, start, end) in enumerate(spans(lengths, starts)):
        blocks = table[row, : (length + block_size - 1) // block_size]
        keys, values = (
            cache[blocks].transpose(0, 1).flatten(1, 2)[None, :, :length]
            for cache in (key_cache, value_cache)
        )
        query = queries[start:end].transpose(0, 1)[None]
        output[start:end] = attention(query, keys, values, scale)[0].transpose(0, 1)


def attend(query, keys, values, scale):
    """Each has the shape [1, head, token, channel]. The queries are those of the last tokens."""
    count, length = query.shape[2], keys.shape[2]
    visible = torch.ones(count, length, dtype=torch.bool).tril(length - count)
    return torch.nn.functional.scaled_dot_product_attention(
        query, keys, values, attn_mask=visible, scale=scale, enable_gqa=True
    )


def attend_both_ways(query, keys, values, scale):
    """An encoder's tokens also see those that follow them."""
    return torch.nn.functional.scaled_dot_product_attention(query, keys, values, scale=scale)


def attend_in_tiles(query, keys, values, scale):
    """A position always has the same row in a call of the same shape, wherever its chunk began."""
    count, length = query.shape[2], keys.shape[2]
    before, after = (length - count) % ATTENTION_TILE, -length % ATTENTION_TILE
    query = torch.nn.functional.pad(query, (0, 0, before, after))
    keys, values = (torch.nn.functional.pad(each, (0, 0, 0, after)) for each in (keys, values))
    ends = range(length - count - before + ATTENTION_TILE, length + after + 1, ATTENTION_TILE)
    tiles = [
        attend(tile, keys[:, :, :end], values[:, :, :end], scale)
        for tile, end in zip(query.split(ATTENTION_TILE, dim=2), ends)
    ]
    return torch.cat(tiles, dim=2)[:, :, before : before + count]


@operator
def apply_logit_bias_cpu(
    logits, requests, positions, allowed_count, allowed, bias_count, biased, biases, min_length,
    stop_count, may_stop_if_stuck, stops, _check,
):
    """Applies allowed_token_ids, logit_bias and min_tokens."""
    for scores, request, position in zip(logits, requests.tolist(), positions.tolist()):
        if allowed_count[request]:
            banned = torch.ones_like(scores, dtype=torch.bool)
            banned[allowed[request, : allowed_count[request]]] = False
            scores[banned] = -torch.inf
        scores[biased[request, : bias_count[request]]] += biases[request, : bias_count[request]]
        if position + 1 < min_length[request]:
            going_on = scores.clone()
            going_on[stops[request, : stop_count[request]]] = -torch.inf
            if going_on.isfinite().any() or not may_stop_if_stuck[request]:
                scores.copy_(going_on)


@operator
def cpu_topk_topp_exact(logits, k, p):
    from vllm.v1.sample.ops.topk_topp_sampler import apply_top_k_top_p_pytorch

    logits.copy_(apply_top_k_top_p_pytorch(logits, k, p))


@operator
def gumbel_sample_cpu(logits, requests, temperatures, seeds, positions, apply_temperature, *_):
    chosen = logits.argmax(dim=-1)
    for row, request in enumerate(requests.tolist()):
        if temperature := float(temperatures[request]):
            scores = logits[row].float() / (temperature if apply_temperature else 1)
            seed = hash((int(seeds[request]), int(positions[row])))
            generator = torch.Generator().manual_seed(seed)
            chosen[row] = torch.multinomial(scores.softmax(0), 1, generator=generator).item()
    return chosen


@operator
def post_update_cpu(
    requests, computed, latest, histogram, sampled, sampled_count, _rejected, starts, tokens, total
):
    """Records a step: the tokens now in the cache, and the one sampled, if any."""
    for row, (request, start, end) in enumerate(spans(requests, starts)):
        if request < 0:
            continue
        computed[request] += end - start
        if sampled_count[row]:
            token = int(sampled[row, 0])
            latest[request] = tokens[request, total[request]] = token
            total[request] += 1
            if histogram is not None:
                histogram[request, token] += 1


@operator
def get_prompt_logprobs_token_ids_cpu(count, starts, requests, computed, tokens):
    following = torch.zeros(count, dtype=torch.int64)
    for request, start, end in spans(requests, starts):
        rest = tokens[request, int(computed[request]) + 1 :][: end - start]
        following[start : start + len(rest)] = rest
    return following


@operator
def compute_slot_mapping_kernel_impl(starts, positions, table, slots, block_size):
    """For encoders, whose model runner needs only this besides attention."""
    for row, start, end in spans(torch.arange(len(starts) - 1), starts):
        at = positions[start:end]
        slots[start:end] = table[row, at // block_size].long() * block_size + at % block_size


def multiply_row_by_row(layer, rows, weight, bias=None):
    """With weights packed once, oneDNN sums each row in one order, unless that row is alone."""
    if not hasattr(layer, "packed_weight"):
        layer.packed_weight = torch.ops.mkldnn._reorder_linear_weight(weight.detach(), 32)
    several = rows.repeat(2, 1) if len(rows) == 1 else rows
    product = torch.ops.mkldnn._linear_pointwise(several, layer.packed_weight, bias, "none", [], "")
    return product[: len(rows)]


def honour_batch_invariance():
    from vllm.model_executor.determinism import batch_invariant
    from vllm.model_executor.layers import utils
    from vllm.v1.attention.backends.cpu_attn import CPUAttentionBackend

    # vLLM's own replacements need Triton. PyTorch's norms and softmax already go row by row.
    batch_invariant.init_batch_invariance = lambda: None
    utils.cpu_unquantized_gemm = multiply_row_by_row
    CPUAttentionBackend.supports_batch_invariance = staticmethod(lambda: True)


def relax_platform_checks():
    from vllm.v1.attention.backend import MultipleOf
    from vllm.v1.attention.backends.cpu_attn import CPUAttentionBackend

    platform = type(current_platform)
    check_config = platform.check_and_update_config

    def check_as_if_triton_worked(config):
        with patch("vllm.triton_utils.HAS_TRITON", True):
            check_config(config)
        os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "fork"

    platform.check_and_update_config = staticmethod(check_as_if_triton_worked)
    platform.uses_standalone_cpu_model_runner = staticmethod(lambda: True)
    CPUAttentionBackend.get_supported_kernel_block_sizes = staticmethod(
        lambda kv_cache_spec=None: [MultipleOf(16)]
    )


def calm_nixl():
    """Its progress thread would otherwise fill a core, even while idle."""
    from nixl_cu13 import _bindings

    make_agent = _bindings.nixlAgent

    def make_calm_agent(name, config):
        config.pthrDelay = NIXL_WAIT_MICROSECONDS
        return make_agent(name, config)

    _bindings.nixlAgent = make_calm_agent


relax_platform_checks()
if any("NixlConnector" in argument for argument in sys.argv):
    calm_nixl()
# The first request for log probabilities would otherwise wait for a C++ compiler.
torch.compiler.set_stance("force_eager")
if any(argument.startswith("--kv-offloading-size") for argument in sys.argv):
    import vllm_plain_offloading

    vllm_plain_offloading.install()
if envs.VLLM_BATCH_INVARIANT:
    honour_batch_invariance()

if __name__ == "__main__":
    from vllm.entrypoints.cli.main import main

    if len(sys.argv) < 2:
        sys.exit(__doc__)
    sys.argv[1:] = ["serve", sys.argv[1], *FLAGS, *sys.argv[2:]]
    main()

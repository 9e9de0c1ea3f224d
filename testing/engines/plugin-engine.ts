// A real engine with the plugin and a small cache, half of which is kept. Both kinds take the same tests.
import { callEngine, isEngineWanted, sharedEngine } from "./python-engine.ts";

export const BLOCK_TOKENS = 16;

const KINDS = {
  vllm: {
    flagsFor: ({ ranks, contextTokens, poolTokens }) => [
      `--data-parallel-size=${ranks}`,
      "--api-server-count=1",
      `--max-model-len=${contextTokens}`,
      // One block is vLLM's placeholder.
      `--num-gpu-blocks-override=${poolTokens / BLOCK_TOKENS + 1}`,
    ],
    resetPath: "/reset_prefix_cache",
    termsField: "vllm_xargs",
  },
  sglang: {
    flagsFor: ({ ranks, contextTokens, poolTokens }) => [
      `--dp-size=${ranks}`,
      `--context-length=${contextTokens}`,
      `--max-total-tokens=${poolTokens}`,
    ],
    resetPath: "/flush_cache?timeout=60",
    termsField: "custom_params",
  },
};

const wanted = Object.keys(KINDS).filter(isEngineWanted);

/** If none is wanted, vLLM's tests are still listed, and say why they do not run. */
export const PLUGIN_ENGINES = wanted.length > 0 ? wanted : ["vllm"];

export function pluginEngine(kind, sizes, env = {}, flags = []) {
  const { flagsFor, resetPath, termsField } = KINDS[kind];
  const engine = sharedEngine(kind, ["--plugin", ...flagsFor(sizes), ...flags], {
    // For vLLM's route that resets its cache.
    VLLM_SERVER_DEV_MODE: "1",
    KVFENCE_KEPT_SHARE: "0.5",
    ...env,
  });
  const empty = async (context) => callEngine((await engine.entry(context)).urls[0], resetPath, {});
  return { ...engine, termsField, empty };
}

import type { HttpModel } from "../../../proto/config/models.ts";

/** How one kind of OpenAI-style server differs from the others. */
export interface Dialect {
  readonly title: string;
  /** It takes `cache_salt`. Without one, markers alone keep domains apart. */
  readonly hasSalt: boolean;
  readonly healthPath: string;
  /** Changes when the server behind a URL is replaced, as far as it will say. */
  readonly identityPath?: string;
  /** Renders a chat request: to text, or to tokens that `detokenizePath` turns into text. */
  readonly renderPath: string;
  readonly detokenizePath?: string;
  /** Sent with every request, to override what the server's own flags may have turned on. */
  readonly fixedFields: object;
  /** The probe tries each length in turn, until a hit is long enough to see. */
  readonly probeWords: readonly number[];
  /** A probe pushes conversations out of a small cache, so it runs less often there. */
  readonly probeIntervalMs: number;
  /** What to change when the probe finds a leak, and when it finds no cache. */
  readonly leakFix: string;
  readonly cacheFix: string;
}

const SALTED = {
  hasSalt: true,
  healthPath: "/health",
  renderPath: "/tokenize",
  detokenizePath: "/detokenize",
  fixedFields: {},
  // Blocks hold 16 tokens on a GPU, 128 on a CPU, and about 1,024 in hybrid models.
  probeWords: [256, 1280, 5120],
  probeIntervalMs: 60_000,
};

export const DIALECTS: Record<HttpModel["engine"], Dialect> = {
  vllm: {
    ...SALTED,
    title: "vLLM",
    identityPath: "/version",
    leakFix:
      "If it is really llama.cpp, set engine: llamacpp. Upgrade vLLM, drop any --kv-transfer-config whose connector ignores cache_salt, and check " +
      "that no proxy strips that field.",
    cacheFix: "Start vLLM with --enable-prefix-caching and --enable-prompt-tokens-details.",
  },
  sglang: {
    ...SALTED,
    title: "SGLang",
    identityPath: "/model_info",
    renderPath: "/v1/tokenize",
    detokenizePath: "/v1/detokenize",
    leakFix:
      "If it is really llama.cpp, set engine: llamacpp. Upgrade SGLang, drop --hicache-storage-backend and --enable-lmcache, use its Python " +
      "server, and check that no router strips cache_salt.",
    cacheFix: "Start SGLang with --enable-cache-report and without --disable-radix-cache.",
  },
  llamacpp: {
    title: "llama.cpp",
    hasSalt: false,
    healthPath: "/health",
    identityPath: "/props",
    renderPath: "/apply-template",
    // Reusing chunks from further along a cached prompt would skip over a marker.
    fixedFields: { n_cache_reuse: 0, cache_prompt: true },
    probeWords: [96, 1280],
    probeIntervalMs: 300_000,
    leakFix: "Start llama-server with --cache-reuse 0, and let nothing else write to it.",
    cacheFix:
      "Start llama-server with --parallel 4 --slot-prompt-similarity 0.9, and leave --cache-ram above 0.",
  },
  openai: {
    ...SALTED,
    title: "the server",
    healthPath: "/v1/models",
    leakFix:
      "The server ignores cache_salt. If it is llama.cpp, set engine: llamacpp. Otherwise turn " +
      "off its prefix cache and set cache: none.",
    cacheFix: "Turn on the server's prefix cache, and its cached_tokens counter if it has one.",
  },
};

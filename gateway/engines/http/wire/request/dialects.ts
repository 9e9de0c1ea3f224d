import type { HttpModel } from "../../../../../proto/config/models.ts";
import type { TokenizerOption } from "../../../../core/tokenizing.ts";
import type { GrammarKind } from "../../../../isolation/grammars.ts";

/** A route in Prometheus's format, the label there that names a rank, and each gauge's name. */
export type LoadGauges = Readonly<
  Record<"path" | "rankLabel" | "running" | "waiting" | "cacheUse", string>
>;

/** How one kind of OpenAI-style server differs from the others. */
export interface Dialect {
  readonly title: string;
  /** It takes `cache_salt`. Without one, markers alone keep domains apart. */
  readonly hasSalt: boolean;
  readonly healthPath: string;
  /** Changes when the server behind a URL is replaced, as far as it will say. */
  readonly identityPath?: string;
  /** Where to read something that differs each time the server starts. */
  readonly startMark: { readonly path: string; readonly pattern: RegExp };
  /** Renders a chat request, though it may drop some of its fields. */
  readonly renderPath: string;
  /** Renders one exactly as the chat route does, on servers that have it. */
  readonly wholeRenderPath: string;
  /** Its renderings are text, not token ids. */
  readonly rendersText: boolean;
  readonly tokenizePath: string;
  readonly detokenizePath: string;
  /** Where it names its special tokens and gives its chat template. */
  readonly tokenizerInfoPath: string;
  readonly tokenizerOptions: readonly TokenizerOption[];
  /** One URL can have several data-parallel ranks, and says how many. */
  readonly hasRanks: boolean;
  /** Each of its slots has a cache of its own. */
  readonly hasSlots: boolean;
  /**
   * llama.cpp closes a connection after a stream, and its router after most replies, without saying
   * so. A request that reused one would fail.
   */
  readonly keepsConnections: boolean;
  /** It refuses an output limit past the room that the prompt leaves. */
  readonly refusesLongLimits: boolean;
  /** It acts on a `tool_choice` that names a tool, and on `reasoning_effort`. */
  readonly takesNamedTool: boolean;
  readonly takesEffort: boolean;
  readonly takesLogprobsWithTools: boolean;
  /** Who keeps out a token id beyond its vocabulary, which would crash it. Absent if nobody can. */
  readonly vocabularyCheck?: "engine" | "gateway";
  /** It echoes a prompt exactly, with its log probabilities if they are asked for. */
  readonly echoes?: boolean;
  /** What makes it continue a final assistant message. Absent if it would begin another. */
  readonly continuingFields?: object;
  /** Whether it acts on `add_generation_prompt: false` after a last message of this role. */
  readonly endsBareAfter?: (role: string | undefined) => boolean;
  /** Sent with every text completion. */
  readonly textFields?: object;
  /** What makes it give its counts with every token, if anything does. */
  readonly countingFields?: object;
  /** The field that names a LoRA adapter, where `model` does not. */
  readonly adapterField?: string;
  /** One URL may serve several models, and then describes the one that a query names. */
  readonly describesByQuery?: boolean;
  readonly loadGauges?: LoadGauges;
  /** Where it gives the length of its context. */
  readonly contextPath: string;
  /** The version since which it takes an id for an image, which keeps its media cache apart. */
  readonly imageIdsSince?: string;
  /** Template arguments that change no prompt, and keep its cache of tokenized chats apart by `tag`. */
  readonly chatCacheArguments?: (tag: string) => object;
  /** Sent with every request, to override what the server's own flags may have turned on. */
  readonly fixedFields: object;
  /** For the gateway's own requests, whose one token of output nobody reads. */
  readonly ownStops: readonly string[];
  /** The probe tries each length in turn, until a hit is long enough to see. */
  readonly probeWords: readonly number[];
  /** A probe pushes conversations out of a small cache, so it runs less often there. */
  readonly probeIntervalMs: number;
  /** False where its source keeps none. */
  readonly cachesGrammars: boolean;
  /** The kinds of grammar that it caches by their text, and that can take a tag. */
  readonly taggedGrammars: readonly GrammarKind[];
  /** How many of a prompt's tokens its usage may leave out. */
  readonly uncountedTokens: number;
  /** What to change when the probe finds a shared grammar cache, a leak, and no cache. */
  readonly grammarFix: string;
  readonly leakFix: string;
  readonly cacheFix: string;
  /** What makes a hit give the same numbers as a miss. */
  readonly invarianceFix: string;
}

const SALTED = {
  hasSalt: true,
  healthPath: "/health",
  startMark: { path: "/metrics", pattern: /^process_start_time_seconds (\S+)/m },
  renderPath: "/tokenize",
  wholeRenderPath: "/v1/chat/completions/render",
  rendersText: false,
  tokenizePath: "/tokenize",
  detokenizePath: "/detokenize",
  tokenizerInfoPath: "/tokenizer_info",
  tokenizerOptions: [],
  hasRanks: true,
  hasSlots: false,
  keepsConnections: true,
  refusesLongLimits: true,
  takesNamedTool: true,
  takesEffort: true,
  takesLogprobsWithTools: true,
  continuingFields: { continue_final_message: true, add_generation_prompt: false },
  countingFields: { stream_options: { include_usage: true, continuous_usage_stats: true } },
  contextPath: "/v1/models",
  fixedFields: {},
  ownStops: [],
  // Blocks hold 16 tokens on a GPU, 128 on a CPU, and about 1,024 in hybrid models.
  probeWords: [256, 1280, 5120],
  probeIntervalMs: 60_000,
  cachesGrammars: true,
  uncountedTokens: 0,
};

export const DIALECTS: Record<HttpModel["engine"], Dialect> = {
  vllm: {
    ...SALTED,
    title: "vLLM",
    vocabularyCheck: "engine",
    echoes: true,
    identityPath: "/version",
    loadGauges: {
      path: "/metrics",
      rankLabel: "engine",
      running: "vllm:num_requests_running",
      waiting: "vllm:num_requests_waiting",
      cacheUse: "vllm:kv_cache_usage_perc",
    },
    imageIdsSince: "0.11",
    tokenizerOptions: ["return_token_strs"],
    endsBareAfter: () => true,
    taggedGrammars: ["schema"],
    grammarFix:
      "Run kvfence's plugin in vLLM, or start it with --structured-outputs-config.backend=guidance " +
      "and VLLM_ENFORCE_STRICT_TOOL_CALLING=0.",
    leakFix:
      "If it is really llama.cpp, set engine: llamacpp. Upgrade vLLM, drop any --kv-transfer-config whose connector ignores cache_salt, and check " +
      "that no proxy strips that field.",
    cacheFix: "Start vLLM with --enable-prefix-caching and --enable-prompt-tokens-details.",
    invarianceFix:
      "Start vLLM on a GPU with VLLM_BATCH_INVARIANT=1. Under the attention backends FLASHINFER and " +
      "TRITON_MLA that turns the prefix cache off, so choose another, such as FLASH_ATTN.",
  },
  sglang: {
    ...SALTED,
    title: "SGLang",
    vocabularyCheck: "gateway",
    identityPath: "/model_info",
    loadGauges: {
      path: "/v1/loads?include=core&format=prometheus",
      rankLabel: "dp_rank",
      running: "sglang_num_running_reqs",
      waiting: "sglang_num_waiting_reqs",
      cacheUse: "sglang_token_usage",
    },
    startMark: { path: "/v1/loads", pattern: /"process_start_time":\s*([^,}]+)/ },
    renderPath: "/v1/tokenize",
    wholeRenderPath: "/v1/tokenize",
    tokenizePath: "/v1/tokenize",
    detokenizePath: "/v1/detokenize",
    tokenizerOptions: ["skip_special_tokens"],
    // Its route that tokenizes refuses this beside `add_generation_prompt: false`.
    continuingFields: { continue_final_message: true },
    // Under `--completion-template`, it would otherwise rewrite the prompt with "None" as its suffix.
    textFields: { suffix: "" },
    adapterField: "lora_path",
    // It keeps a multimodal model's chats under a key that has these arguments. Its Python templates
    // also keep each message's tokens, unless the tokenizer is given an option, even at its default.
    chatCacheArguments: (tag) => ({ kvfence_domain: tag, padding: false }),
    taggedGrammars: ["schema", "forcedCall"],
    // Kimi K3's generation prompt.
    uncountedTokens: 3,
    grammarFix:
      "Run kvfence's plugin in SGLang, or start it with --grammar-backend llguidance and with no " +
      "SGLANG_TOOL_STRICT_LEVEL.",
    leakFix:
      "If it is really llama.cpp, set engine: llamacpp. Upgrade SGLang, drop --hicache-storage-backend and --enable-lmcache, use its Python " +
      "server, and check that no router strips cache_salt.",
    cacheFix: "Start SGLang with --enable-cache-report and without --disable-radix-cache.",
    invarianceFix:
      "Start SGLang with --enable-deterministic-inference, and with --attention-backend fa3, fa4, " +
      "triton or ascend, since under others that turns the radix cache off.",
  },
  llamacpp: {
    title: "llama.cpp",
    vocabularyCheck: "engine",
    hasSalt: false,
    healthPath: "/health",
    identityPath: "/props",
    startMark: { path: "/props", pattern: /"media_marker":\s*"([^"]+)/ },
    renderPath: "/apply-template",
    wholeRenderPath: "/apply-template",
    rendersText: true,
    tokenizePath: "/tokenize",
    detokenizePath: "/detokenize",
    tokenizerInfoPath: "/props",
    tokenizerOptions: ["with_pieces", "parse_special"],
    hasRanks: false,
    hasSlots: true,
    keepsConnections: false,
    refusesLongLimits: false,
    takesNamedTool: false,
    takesEffort: false,
    takesLogprobsWithTools: false,
    continuingFields: {},
    // It always continues a final assistant message.
    endsBareAfter: (role) => role !== "assistant",
    countingFields: { timings_per_token: true },
    describesByQuery: true,
    contextPath: "/props",
    // Reusing chunks from further along a cached prompt would skip over a marker.
    fixedFields: { n_cache_reuse: 0, cache_prompt: true },
    // This drops the token, which llama.cpp would fail on if it did not fit the model's format.
    ownStops: [""],
    probeWords: [96, 1280],
    probeIntervalMs: 300_000,
    cachesGrammars: false,
    taggedGrammars: [],
    uncountedTokens: 0,
    grammarFix:
      "Let no proxy that caches stand before llama-server, which keeps no grammars itself.",
    leakFix: "Start llama-server with --cache-reuse 0, and let nothing else write to it.",
    cacheFix:
      "Start llama-server with --parallel 4 --slot-prompt-similarity 0.9, and leave --cache-ram above 0.",
    invarianceFix:
      "llama.cpp has no setting for batch-invariant results. Give these keys scope user, or use the " +
      "built-in worker, vLLM or SGLang.",
  },
  openai: {
    ...SALTED,
    title: "the server",
    healthPath: "/v1/models",
    hasRanks: false,
    continuingFields: undefined,
    countingFields: undefined,
    taggedGrammars: [],
    grammarFix: "Turn off the server's cache of compiled grammars.",
    leakFix:
      "The server ignores cache_salt. If it is llama.cpp, set engine: llamacpp. Otherwise turn " +
      "off its prefix cache and set cache: none.",
    cacheFix: "Turn on the server's prefix cache, and its cached_tokens counter if it has one.",
    invarianceFix: "Turn on the server's setting for batch-invariant results, if it has one.",
  },
};

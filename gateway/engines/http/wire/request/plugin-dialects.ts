import type { HttpModel } from "../../../../../proto/config/models.ts";

/** How our plugin for one engine differs from that for another. */
export interface PluginDialect {
  /** The request's field in which the engine carries our terms to its scheduler. */
  readonly termsField: string;
  /** The flag that limits a request's length. The plugin leaves room for one such request. */
  readonly contextFlag: string;
  readonly installFix: string;
  readonly repairFix: string;
}

const VLLM: PluginDialect = {
  termsField: "vllm_xargs",
  contextFlag: "--max-model-len",
  installFix:
    "Install the plugin in vLLM, and start it with VLLM_PLUGINS=kvfence, --enable-prompt-tokens-details " +
    "and --scheduler-cls kvfence_vllm.scheduler.FencedScheduler.",
  repairFix:
    "Start vLLM with --enable-prompt-tokens-details, let vllm_xargs reach it, and keep the reserves " +
    "within KVFENCE_KEPT_SHARE, or --kv-offloading-size if it is set.",
};

const SGLANG: PluginDialect = {
  termsField: "custom_params",
  contextFlag: "--context-length",
  installFix:
    "Install the plugin in SGLang, and start it with --radix-cache-backend kvfence and " +
    "--enable-cache-report.",
  repairFix:
    "Start SGLang with --enable-cache-report, let custom_params reach it, and keep the reserves " +
    "within KVFENCE_KEPT_SHARE.",
};

/** For an entry that can take the plugin. */
export function pluginDialectOf({ engine }: Pick<HttpModel, "engine">): PluginDialect {
  return engine === "sglang" ? SGLANG : VLLM;
}

/** The fields of a request that has these terms, which are JSON text. */
export function termsFields(entry: Pick<HttpModel, "engine">, terms: string): object {
  return { [pluginDialectOf(entry).termsField]: { kvfence: terms } };
}

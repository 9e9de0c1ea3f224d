import { mayReachEngine } from "../../../../../proto/config/engine-fields.ts";
import type { HttpModel } from "../../../../../proto/config/models.ts";
import { type GatewayError, unsupported } from "../../../../core/errors.ts";
import type { AskedPooling } from "../../../../core/pooling.ts";
import { dimensionsIgnored } from "./reply.ts";

/** Truncation is safe here, unlike on chat: a salt keeps domains apart, and there is no marker to cut. */
const VLLM = ["truncate_prompt_tokens", "truncation_side", "add_special_tokens", "use_activation"];

/** What each engine applies. They all pass over any other field without a word. */
const OPTIONS: Record<HttpModel["engine"], Record<AskedPooling["task"], readonly string[]>> = {
  vllm: {
    embeddings: VLLM,
    rerank: [...VLLM, "max_tokens_per_query", "max_tokens_per_doc", "instruction"],
  },
  sglang: { embeddings: [], rerank: ["instruct"] },
  llamacpp: { embeddings: ["embd_normalize"], rerank: [] },
  openai: { embeddings: [], rerank: [] },
};

/** The 400 for a request with an option that this server would not apply. */
export function optionRefusal(
  entry: HttpModel,
  pooling: AskedPooling,
  vectorLength: number | undefined,
): GatewayError | undefined {
  const asked = pooling.task === "embeddings" ? pooling.dimensions : undefined;
  const isShortened = asked !== undefined && asked !== (vectorLength ?? asked);
  if (isShortened && entry.engine === "llamacpp") return dimensionsIgnored();

  const taken = [...OPTIONS[entry.engine][pooling.task], ...entry.allowFields];
  const other = Object.keys(pooling.options ?? {}).find((name) => !taken.includes(name));
  if (other === undefined) return undefined;
  const remedy = mayReachEngine(other)
    ? "If it does, the operator can name it in the model's allowFields"
    : "Leave it out";
  return unsupported(
    other,
    `is not an option that this model's server is known to take. ${remedy}`,
  );
}

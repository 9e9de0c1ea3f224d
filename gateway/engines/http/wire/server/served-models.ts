import { z } from "zod";
import { printable } from "../../../../../proto/report/printable.ts";
import { parseJson } from "../../../../../proto/support/json.ts";
import type { Signal } from "../../../../core/cancellation.ts";
import type { Finding } from "../../../assessment.ts";
import type { EngineClient } from "../client/client.ts";
import { StatusError } from "../client/engine-errors.ts";
import type { Adapter } from "../generation/adapter.ts";
import { jsonBytes } from "../request/request-body.ts";

const MAX_TIMEOUT_MS = 10_000;
const MAX_LIST_BYTES = 4 * 1024 * 1024;
const MAX_NAMED_MODELS = 20;

const listSchema = z.object({
  data: z.array(
    z.object({
      id: z.string().min(1).max(4096),
      owned_by: z.string().nullish(),
      /** vLLM lists one model under each of its names, all with the same root. */
      root: z.string().nullish(),
      /** The base of a LoRA adapter. */
      parent: z.string().nullish(),
    }),
  ),
});

export type ServedModel = z.output<typeof listSchema>["data"][number];
export type Misnaming = Omit<Finding, "severity">;

/** Nothing if the reply is not a list of models. */
export async function readServedModels(
  client: EngineClient,
  signal: Signal,
  timeoutMs = MAX_TIMEOUT_MS,
): Promise<ServedModel[] | undefined> {
  const reply = await client.read(
    { path: "/v1/models", timeoutMs, maxBytes: MAX_LIST_BYTES },
    signal,
  );
  return listSchema.safeParse(parseJson(reply)).data?.data;
}

/** For the operator alone: a server may have models that callers are not to know of. */
export function namesOf(models: readonly ServedModel[]): string {
  const names = models.slice(0, MAX_NAMED_MODELS).map(({ id }) => printable(JSON.stringify(id)));
  if (models.length > names.length) names.push(`and ${models.length - names.length} more`);
  return names.join(", ");
}

/** Says so if the server has no model of the name that it is asked for. */
export async function findMisnaming(
  { client, entry: { upstreamModel, probeTimeoutMs } }: Adapter,
  signal: Signal,
): Promise<Misnaming | undefined> {
  const timeoutMs = Math.min(probeTimeoutMs, MAX_TIMEOUT_MS);
  const models = (await readServedModels(client, signal, timeoutMs).catch(() => undefined)) ?? [];
  if (models.length === 0 || models.some(({ id }) => id === upstreamModel)) return undefined;

  // SGLang and a lone llama.cpp answer to any name, so their fault would be another.
  const body = jsonBytes({ model: upstreamModel, prompt: "a", max_tokens: 1 });
  const isRefused = await client.read({ path: "/v1/completions", body, timeoutMs }, signal).then(
    () => false,
    (error) => error instanceof StatusError && (error.lacksModel || error.engineStatus === 404),
  );
  if (!isRefused) return undefined;
  return {
    problem: `The engine has no model named ${JSON.stringify(upstreamModel)}. It serves ${namesOf(models)}.`,
    fix: "Set the entry's upstreamModel to the engine's name for the model.",
  };
}

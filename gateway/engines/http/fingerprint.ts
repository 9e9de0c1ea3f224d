import { z } from "zod";
import { sha256Hex } from "../../../proto/bearer-token.ts";
import { canaryRequest } from "../../sealing/canary-requests.ts";
import { PLAIN_SHAPE } from "../../sealing/shapes.ts";
import type { Adapter } from "./adapter.ts";
import { StatusError } from "./engine-errors.ts";

/** Cheap to read at every health check, and different once the engine or its template is. */
export interface Fingerprint {
  readonly server: string;
  readonly template: string;
  readonly version: string | undefined;
  readonly slotCount: number | undefined;
}

const identitySchema = z.object({
  version: z.string().optional(),
  build_info: z.string().optional(),
  total_slots: z.int().positive().optional(),
  model_path: z.string().optional(),
  chat_template: z.string().optional(),
  // llama.cpp draws this at random each time it starts.
  media_marker: z.string().optional(),
});

const SAMPLE_REQUESTS = [
  canaryRequest({ ...PLAIN_SHAPE, turns: "history" }, undefined, 1),
  canaryRequest(
    { ...PLAIN_SHAPE, turns: "toolResults", tools: "private", hasFormat: true },
    undefined,
    1,
  ),
];

/** `watchesTemplate` asks for renderings too, where the engine does not show its template. */
export async function readFingerprint(
  adapter: Adapter,
  watchesTemplate: boolean,
  signal: AbortSignal,
): Promise<Fingerprint> {
  const reply = await readIdentity(adapter, signal);
  const { chat_template: shownTemplate, ...identity } = identitySchema.safeParse(reply).data ?? {};

  const renderings: unknown[] = [shownTemplate];
  if (watchesTemplate && shownTemplate === undefined) {
    for (const request of SAMPLE_REQUESTS)
      renderings.push(await adapter.renderRaw(request, signal));
  }
  return {
    server: JSON.stringify(identity),
    template: sha256Hex(JSON.stringify(renderings)),
    version: identity.version ?? identity.build_info,
    slotCount: identity.total_slots,
  };
}

/** Nothing if the server has no such route. Any other failure says nothing about who it is, so is thrown. */
async function readIdentity({ client, dialect }: Adapter, signal: AbortSignal): Promise<unknown> {
  if (dialect.identityPath === undefined) return undefined;
  try {
    return JSON.parse(await client.text(dialect.identityPath, undefined, signal));
  } catch (error) {
    const isAbsent = error instanceof StatusError && [403, 404, 405].includes(error.engineStatus);
    if (isAbsent || error instanceof SyntaxError) return undefined;
    throw error;
  }
}

import { z } from "zod";
import { sha256Hex } from "../../../../../proto/support/bearer-token.ts";
import { parseJson } from "../../../../../proto/support/json.ts";
import type { Signal } from "../../../../core/cancellation.ts";
import type { Read } from "../client/client.ts";
import type { Adapter } from "../generation/adapter.ts";
import { ownRequest } from "../request/own-requests.ts";

export interface Identity {
  /** Different once the engine is, as far as it will say. */
  readonly server: string;
  /** No other process gives the same `server`. */
  readonly isUnique: boolean;
  readonly version: string | undefined;
  readonly slotCount: number | undefined;
}

/** Cheap to read at every health check. */
export interface Fingerprint extends Identity {
  /** Changes with the template, and with any date that it writes. */
  readonly template: string;
}

const IDENTITY_TIMEOUT_MS = 10_000;

const identitySchema = z.object({
  version: z.string().optional(),
  rust_frontend_version: z.string().optional(),
  build_info: z.string().optional(),
  total_slots: z.int().positive().optional(),
  model_path: z.string().optional(),
  // llama.cpp draws this at random each time it starts.
  media_marker: z.string().optional(),
});

const SAMPLE_REQUESTS = [
  // Some templates write the date only in the system message that they supply themselves.
  ownRequest({ stage: "history", hasPrivateSystem: false, tools: [] }),
  ownRequest({ stage: "toolResult", hasPrivateSystem: true, tools: "private" }),
];

export async function readFingerprint(
  adapter: Adapter,
  watchesTemplate: boolean,
  signal: Signal,
): Promise<Fingerprint> {
  const identity = await readIdentity(adapter, signal);
  const samples = watchesTemplate ? SAMPLE_REQUESTS : [];
  return { ...identity, template: await readTemplateMark(adapter, signal, samples) };
}

/** Changes with the template, and with any date that it writes. */
export async function readTemplateMark(
  { renderer }: Adapter,
  signal: Signal,
  samples = SAMPLE_REQUESTS,
): Promise<string> {
  const renderings: (string | undefined)[] = [];
  for (const request of samples) {
    const prompt = renderer.encode(request);
    renderings.push(await renderer.render(prompt, Number.POSITIVE_INFINITY, signal));
  }
  return sha256Hex(JSON.stringify(renderings));
}

/** A server may have no such route. Any other failure says nothing about who it is, so is thrown. */
export async function readIdentity(
  adapter: Adapter,
  signal: Signal,
  options?: Pick<Read, "closesConnection">,
): Promise<Identity> {
  const { client, dialect } = adapter;
  const path = dialect.identityPath && adapter.describing(dialect.identityPath);
  const read = { timeoutMs: IDENTITY_TIMEOUT_MS, ...options };
  const reply = path && (await client.readIfPresent({ ...read, path }, signal));
  const identity = identitySchema.safeParse(parseJson(reply ?? "")).data ?? {};
  client.isRustFrontend = identity.rust_frontend_version !== undefined;
  return {
    server: JSON.stringify(identity),
    isUnique: identity.media_marker !== undefined,
    version: identity.version ?? identity.build_info,
    slotCount: identity.total_slots,
  };
}

import { randomBytes } from "node:crypto";
import { z } from "zod";
import type { McpSettings } from "../../../proto/config/mcp.ts";
import { CALENDAR } from "../../core/calendar.ts";
import type { Clock } from "../../core/clock.ts";
import { GatewayError } from "../../core/errors.ts";
import { storedLabelSchema } from "../../guards/labels/label.ts";
import type { SessionName } from "../../guards/sessions/session-name.ts";
import type { RecordStore } from "../../state/records/record-store.ts";
import { digestOf, type RecordKey, Records } from "../../state/records/records.ts";
import type { Revocations } from "../../state/revocations.ts";
import { isPurged, purgeStampSchema } from "../purge-stamp.ts";

const HANDLE = /^kvh_[0-9a-f]{32}$/;

/** What one end user may hold of their tenant's room. */
const END_USER_SHARE = 0.1;

const objectSchema = z.object({
  text: z.string(),
  label: storedLabelSchema,
  /** One list of patterns for each policy. A tool must be in them all. */
  takers: z.array(z.array(z.string())),
  stamp: purgeStampSchema,
  version: z.string(),
});

/** A result that is kept in place of being returned. It never changes. */
export type StoredObject = z.output<typeof objectSchema>;

/** Who holds a handle. The same text names nothing for anyone else. */
export interface Holder {
  readonly tenant: string;
  readonly session: SessionName;
}

export interface NewHandle {
  readonly handle: string;
  readonly version: string;
  readonly expiresAt: string;
}

export function isHandle(value: unknown): value is string {
  return typeof value === "string" && HANDLE.test(value);
}

export class Handles {
  readonly #records: Records<StoredObject>;
  readonly #settings: McpSettings;

  constructor(store: RecordStore | undefined, settings: McpSettings, clock: Clock) {
    const { maxHandles: maxCount, maxHandleBytes: maxBytes } = settings;
    const room = { maxCount, maxBytes, whenFull: "refuse" } as const;
    this.#records = new Records(store, { name: "handles", schema: objectSchema, room }, clock);
    this.#settings = settings;
  }

  async keep(
    holder: Holder,
    object: Omit<StoredObject, "version">,
    lifetimeMs: number,
  ): Promise<NewHandle> {
    await this.#checkShare(holder);
    const handle = `kvh_${randomBytes(16).toString("hex")}`;
    // A digest would let its holder test guesses at the text.
    const version = randomBytes(6).toString("hex");
    const expiresAtMs = CALENDAR.nowMs() + lifetimeMs;
    await this.#records.update(keyOf(holder, handle), () => ({
      value: { ...object, version },
      expiresAtMs,
    }));
    return { handle, version, expiresAt: new Date(expiresAtMs).toISOString() };
  }

  async find(
    holder: Holder,
    handle: string,
    revocations: Revocations,
  ): Promise<StoredObject | undefined> {
    const { value, isSuspect } = await this.#records.read(keyOf(holder, handle));
    return value && !isSuspect && !isPurged(revocations, holder.tenant, value.stamp)
      ? value
      : undefined;
  }

  deletePurged(tenant: string, revocations: Revocations): Promise<void> {
    return this.#records.removeWhere(ownerOf(tenant), ({ stamp }) =>
      isPurged(revocations, tenant, stamp),
    );
  }

  async #checkShare({ tenant, session }: Holder): Promise<void> {
    if (session.endUser === undefined) return;
    const own = await this.#records.all(ownerOf(tenant), prefixOf(session));
    const texts = own.flatMap(({ found }) => found.value?.text ?? []);
    const heldBytes = texts.reduce((sum, text) => sum + Buffer.byteLength(text), 0);
    const { maxHandles, maxHandleBytes } = this.#settings;
    if (Math.max(texts.length / maxHandles, heldBytes / maxHandleBytes) < END_USER_SHARE) return;
    const message = "This end user has no room for more handles.";
    throw new GatewayError("too_many_requests", message, { rule: "handles_full" });
  }
}

function ownerOf(tenant: string): string {
  return digestOf("tenant", tenant);
}

function keyOf({ tenant, session }: Holder, handle: string): RecordKey {
  const id = prefixOf(session) + digestOf("handle", session.owner, session.id, handle);
  return { owner: ownerOf(tenant), id };
}

function prefixOf({ owner, endUser }: SessionName): string {
  return endUser === undefined ? "" : digestOf("end user", owner, endUser);
}

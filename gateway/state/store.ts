import { InputError } from "../../proto/input/input-error.ts";
import type { DrawAll } from "../limits/buckets.ts";
import type { UsageStore } from "../usage/usage-store.ts";
import type { Bulletin } from "./bulletin.ts";
import { type Reading, unwrap, wrap } from "./envelope.ts";
import type { RecordStore } from "./records/record-store.ts";
import { type Revocations, storedFormOf, storedRevocationsSchema } from "./revocations.ts";
import type { StoreFault } from "./store-fault.ts";

const FORMAT_VERSION = 1;

/** Keeps one text, which several gateways may read and replace. */
export interface Store {
  /** What it holds outlasts this process. */
  readonly isDurable: boolean;
  /** Nothing if the text still has the head `knownHead`. */
  read(knownHead: string | undefined): Promise<Reading | undefined>;
  /**
   * Replaces the text, if its head is still `expectedHead`. The text is made from the stamp that
   * `read` will give for as long as nothing can have been lost.
   */
  write(expectedHead: string, textFor: (stamp: string) => string): Promise<boolean>;
  /** Rate buckets that gateways share, where the store is quick enough for each request. */
  readonly draw?: DrawAll<Promise<number[]>>;
  /** Absent where nothing can be kept. */
  readonly usage?: UsageStore;
  readonly records?: RecordStore;
  /** Absent where no other gateway can share the store. */
  readonly bulletin?: Bulletin;
  /** Tries what a gateway will ask of it, and changes nothing. */
  trial?(): Promise<StoreFault[]>;
  close(): void;
}

export interface Decoded {
  /** Absent if the text is damaged. */
  readonly record?: Revocations;
  /** The record lies where it was written, so no later write can have been lost. */
  readonly isInPlace: boolean;
}

export function encode(record: Revocations, stamp: string): string {
  return wrap(storedFormOf(record), FORMAT_VERSION, stamp);
}

/** Throws for the work of a later release, which must not be taken for damage and replaced. */
export function decode(text: string, stamp: string): Decoded {
  const { version, record, isInPlace } = unwrap(text, stamp);
  if (version > FORMAT_VERSION) {
    throw new InputError(
      "state: the record of purges (revocations.json, or kvfence:revocations) is from a newer " +
        "kvfence. Upgrade, or delete it to start again with cold caches.",
    );
  }
  return { record: storedRevocationsSchema.safeParse(record).data, isInPlace };
}

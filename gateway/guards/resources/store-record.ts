import { z } from "zod";
import { covers, join, type Label, storedLabelSchema, UNRESTRICTED } from "../labels/label.ts";
import type { Place } from "./places.ts";

// Each request that shows a read loads the whole record.
const MAX_GROUPS = 64;
const MAX_GROUP_CHARACTERS = 64 * 1024;

/** The places that were written under one label. */
const groupSchema = z.object({
  label: storedLabelSchema,
  isAbsolute: z.boolean(),
  items: z.array(z.string()),
  /** Those that the items lie in. */
  folders: z.array(z.string()),
});

export const storeRecordSchema = z.object({
  /** With `revision`, it shows a record that has been started afresh or rolled back. */
  lineage: z.string(),
  revision: z.int(),
  /** Of what may lie anywhere in the store. It binds every reader. */
  anywhere: storedLabelSchema,
  /** Of what may have been written while the record was lost. It binds every reader until an operator vouches. */
  assumed: storedLabelSchema.optional(),
  /** The one written to longest ago comes first. */
  groups: z.array(groupSchema),
});

/** The labels of all that has been written to one of a tenant's stores. */
export type StoreRecord = z.output<typeof storeRecordSchema>;

type Group = z.output<typeof groupSchema>;

/** Gives the labels that a read of a place may bring back. */
export function readerOf({ anywhere, assumed, groups }: StoreRecord): (place: Place) => Label[] {
  const everywhere = join(anywhere, assumed ?? UNRESTRICTED);
  const indexed = groups.map((group) => ({
    ...group,
    items: new Set(group.items),
    folders: new Set(group.folders),
  }));
  return ({ isAbsolute, trail }) => {
    const own = trail.at(-1);
    const reached = indexed.filter(
      (group) =>
        own === undefined ||
        // Nothing says which folder a relative path starts from.
        group.isAbsolute !== isAbsolute ||
        group.folders.has(own) ||
        trail.some((digest) => group.items.has(digest)),
    );
    return [everywhere, ...reached.map(({ label }) => label)];
  };
}

export function wholeLabelOf({ anywhere, groups }: StoreRecord): Label {
  return join(anywhere, ...groups.map(({ label }) => label));
}

/** The very same record if it already says as much. A write may append, so it replaces no label. */
export function withWrite(record: StoreRecord, place: Place, label: Label): StoreRecord {
  const { anywhere, groups } = record;
  if (covers(anywhere, label)) return record;
  const { isAbsolute, trail } = place;
  const item = trail.at(-1);
  if (item === undefined) return withinBounds(record, join(anywhere, label), groups);

  const same = groups.find(
    (group) =>
      group.isAbsolute === isAbsolute && covers(group.label, label) && covers(label, group.label),
  );
  if (same?.items.includes(item)) return record;
  const items = [...(same?.items ?? []), item];
  const folders = [...new Set([...(same?.folders ?? []), ...trail.slice(0, -1)])];
  const others = groups.filter((group) => group !== same);
  return withinBounds(record, anywhere, [...others, { label, isAbsolute, items, folders }]);
}

/** A full record forgets where its oldest writes went, and never what their labels were. */
function withinBounds(record: StoreRecord, anywhere: Label, all: readonly Group[]): StoreRecord {
  const groups = all.filter(({ label }) => !covers(anywhere, label));
  const [oldest, ...rest] = groups;
  const fits = groups.length <= MAX_GROUPS && JSON.stringify(groups).length <= MAX_GROUP_CHARACTERS;
  if (fits || oldest === undefined) return { ...record, anywhere, groups };
  return withinBounds(record, join(anywhere, oldest.label), rest);
}

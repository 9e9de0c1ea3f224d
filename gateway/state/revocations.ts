import { randomUUID } from "node:crypto";
import { z } from "zod";
import type { DomainSpec, Epoch } from "../../kvcache/domain.ts";
import { tagOf, tagsOf } from "../../kvcache/purge.ts";

/** The whole record is rewritten on each change, which takes about 20 ms at this size. */
const MAX_PURGE_TAGS = 20_000;
const WHOLE_TENANT = tagOf({});

/** Everything that has been taken back, and must stay so. Each change makes a new record. */
export interface Revocations {
  /** Enters every domain. It is absent only where no purge has ever been possible. */
  readonly generation: string | undefined;
  readonly firstRevision: number;
  /** Rises with each change. It follows the wall clock, so that it also rises across a wipe. */
  readonly revision: number;
  /** For each tenant, the revision at which each tag was last purged. */
  readonly purges: ReadonlyMap<string, ReadonlyMap<string, number>>;
  /** Hashes of retracted sources. */
  readonly retractions: ReadonlySet<string>;
  /** The store may have lost retractions, and no operator has answered for that yet. */
  readonly isInDoubt: boolean;
}

export const NOTHING_REVOKED: Revocations = {
  generation: undefined,
  firstRevision: 0,
  revision: 0,
  purges: new Map(),
  retractions: new Set(),
  isInDoubt: false,
};

export function epochOf(record: Revocations, spec: DomainSpec): Epoch | undefined {
  const { generation, firstRevision, purges } = record;
  if (generation === undefined) return undefined;
  const own = purges.get(spec.identity.tenant);
  const purgedAt = own === undefined ? [] : tagsOf(spec).map((tag) => own.get(tag) ?? 0);
  return { generation, revision: Math.max(firstRevision, ...purgedAt) };
}

export function nextRevision(...records: readonly Revocations[]): number {
  return Math.max(Date.now(), ...records.map(({ revision }) => revision + 1));
}

/** Makes every domain new, which does all that any lost purge did. Retractions are carried over. */
export function newGeneration(earlier: readonly Revocations[], isInDoubt: boolean): Revocations {
  const revision = nextRevision(...earlier);
  return {
    generation: randomUUID(),
    firstRevision: revision,
    revision,
    purges: new Map(),
    retractions: new Set(earlier.flatMap(({ retractions }) => [...retractions])),
    isInDoubt,
  };
}

/** When the record is full, the tenant with most purges has them replaced by one of all its state. */
export function withPurge(
  record: Revocations,
  tenant: string,
  tags: readonly string[],
): Revocations {
  const revision = nextRevision(record);
  const purges = new Map(record.purges);
  const own = new Map(tags.includes(WHOLE_TENANT) ? [] : purges.get(tenant));
  for (const tag of tags) own.set(tag, revision);
  purges.set(tenant, own);

  if ([...purges.values()].reduce((sum, { size }) => sum + size, 0) > MAX_PURGE_TAGS) {
    const [largest, { size }] = [...purges].reduce((best, entry) =>
      entry[1].size > best[1].size ? entry : best,
    );
    if (size === 1) return newGeneration([record], record.isInDoubt);
    purges.set(largest, new Map([[WHOLE_TENANT, revision]]));
  }
  return { ...record, revision, purges };
}

/** Whether `later` undoes nothing that `earlier` did. */
export function upholds(later: Revocations, earlier: Revocations): boolean {
  if (later.revision < earlier.revision) return false;
  if ([...earlier.retractions].some((source) => !later.retractions.has(source))) return false;
  if (later.generation !== earlier.generation) return later.firstRevision > earlier.firstRevision;
  for (const [tenant, tags] of earlier.purges) {
    const kept = later.purges.get(tenant);
    for (const [tag, revision] of tags) {
      if (Math.max(kept?.get(tag) ?? 0, kept?.get(WHOLE_TENANT) ?? 0) < revision) return false;
    }
  }
  return true;
}

const revision = z.int().nonnegative();

export const storedRevocationsSchema: z.ZodType<Revocations> = z.object({
  generation: z.string().min(1),
  firstRevision: revision,
  revision,
  purges: z
    .array(z.tuple([z.string(), z.record(z.string(), revision)]))
    .transform(
      (rows) => new Map(rows.map(([name, tags]) => [name, new Map(Object.entries(tags))])),
    ),
  retractions: z.array(z.string()).transform((sources) => new Set(sources)),
  isInDoubt: z.boolean(),
});

export function storedFormOf(record: Revocations): object {
  return {
    ...record,
    purges: Array.from(record.purges, ([tenant, tags]) => [tenant, Object.fromEntries(tags)]),
    retractions: [...record.retractions],
  };
}

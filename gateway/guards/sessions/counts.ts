import { z } from "zod";

/** How often a session has done each thing that a policy limits. Like its label, it never goes back. */
export const countsSchema = z.record(z.string(), z.number());
export type Counts = z.output<typeof countsSchema>;

/** Those of a session whose record was lost, which may have used up every limit. */
export const LOST_COUNTS: Counts = { lost: 1 };

export function countOf(counts: Counts | undefined, name: string): number {
  return counts?.lost ? Infinity : (counts?.[name] ?? 0);
}

/** The highest of each count. Nothing if there are none, so that most records lack the field. */
export function highestOf(...all: readonly (Counts | undefined)[]): Counts | undefined {
  let highest: Counts | undefined;
  for (const [name, count] of all.flatMap((counts) => Object.entries(counts ?? {}))) {
    highest = { ...highest, [name]: Math.max(count, highest?.[name] ?? 0) };
  }
  return highest;
}

export function coversCounts(counts: Counts | undefined, other: Counts | undefined): boolean {
  return Object.entries(other ?? {}).every(([name, count]) => count <= (counts?.[name] ?? 0));
}

/** A session that is known to have reached `count`. */
export function withCount<Session extends { readonly counts?: Counts }>(
  session: Session,
  name: string,
  count: number,
): Session {
  const reached = count === Infinity ? LOST_COUNTS : { [name]: count };
  return { ...session, counts: highestOf(session.counts, reached) };
}

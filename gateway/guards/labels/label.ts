import { z } from "zod";
import type { Source } from "../../state/retractions.ts";

export interface Label {
  readonly sources: readonly Source[];
  /** Who may receive the value. Absent means anyone, and empty means no one. */
  readonly readers?: readonly string[];
}

export const storedLabelSchema: z.ZodType<Label> = z.object({
  sources: z.array(z.object({ id: z.string(), version: z.string().optional() })),
  readers: z.array(z.string()).optional(),
});

/** Influenced by nothing, and open to all. Joining it to a label changes nothing. */
export const UNRESTRICTED: Label = { sources: [] };

/** The source of a result that no rule labels. No pattern accepts it. */
export const UNTRACED = "untraced";

export const UNTRACED_LABEL: Label = { sources: [{ id: UNTRACED }] };

/** Whether `label` is at least as tight as `other`. */
export function covers(label: Label, other: Label): boolean {
  return JSON.stringify(join(label)) === JSON.stringify(join(label, other));
}

/** The label of a value made from all of these: every source, and only the readers that all allow. */
export function join(...labels: readonly Label[]): Label {
  const sources = new Map<string, Source>();
  let readers: string[] | undefined;
  for (const label of labels) {
    for (const { id, version } of label.sources) {
      sources.set(JSON.stringify([id, version]), { id, version });
    }
    if (label.readers === undefined) continue;
    const allowed = new Set(label.readers);
    readers = readers?.filter((reader) => allowed.has(reader)) ?? [...allowed].sort();
  }
  // Sorted, so that equal labels are written alike.
  const ordered = [...sources].sort(([left], [right]) => (left < right ? -1 : 1));
  return { sources: ordered.map(([, source]) => source), readers };
}

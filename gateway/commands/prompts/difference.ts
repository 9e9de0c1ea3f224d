import { commonLength } from "../../../kvcache/prefix-cache.ts";
import type { Tool } from "../../core/request.ts";

const CHARACTERS_BEFORE = 24;
const CHARACTERS_AFTER = 40;

/** Where a request first leaves what is registered, with a little of each from around there. */
export interface Difference {
  readonly where: string;
  readonly registered: string;
  readonly sent: string;
}

export function textDifference(
  registered: string,
  sent: string,
  place = "the system text",
): Difference {
  const linesBefore = sent.slice(0, commonLength(registered, sent)).split("\n");
  const column = (linesBefore.at(-1)?.length ?? 0) + 1;
  const where = `${place}, line ${linesBefore.length}, column ${column}`;
  return { where, ...excerptsOf(registered, sent) };
}

/** Against whichever registered list agrees for longest. */
export function toolsDifference(
  toolSets: readonly (readonly Tool[])[],
  sent: readonly Tool[],
): Difference {
  const textsOf = (tools: readonly Tool[]): string[] => tools.map((tool) => JSON.stringify(tool));
  const agreementOf = (tools: readonly Tool[]): number =>
    commonLength(textsOf(tools), textsOf(sent));
  const [registered = []] = toolSets.toSorted(
    (left, right) => agreementOf(right) - agreementOf(left),
  );
  const index = agreementOf(registered);
  const [expected, found] = [registered[index], sent[index]];
  if (expected === undefined || expected.name !== found?.name) {
    const where = `the name of tool ${index + 1}`;
    return { where, registered: expected?.name ?? "", sent: found?.name ?? "" };
  }

  const textOf = (value: unknown): string =>
    typeof value === "string" ? value : (JSON.stringify(value) ?? "");
  const fields = ["description", "parameters", "strict"] as const;
  const field =
    fields.find((each) => textOf(expected[each]) !== textOf(found[each])) ?? "description";
  const where = `the ${field} of tool ${index + 1}, ${JSON.stringify(found.name)}`;
  return { where, ...excerptsOf(textOf(expected[field]), textOf(found[field])) };
}

function excerptsOf(registered: string, sent: string): Omit<Difference, "where"> {
  const offset = commonLength(registered, sent);
  const around = (text: string): string =>
    text.slice(Math.max(0, offset - CHARACTERS_BEFORE), offset + CHARACTERS_AFTER);
  return { registered: around(registered), sent: around(sent) };
}

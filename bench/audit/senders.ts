import { credential } from "../../proto/config/fields.ts";
import { InputError } from "../../proto/input/input-error.ts";
import { extraBodyOf } from "../extra-body.ts";
import type { Sender } from "./plan.ts";

export interface SenderFlags {
  readonly victimKey?: string;
  readonly victimBody?: string;
  readonly victimHeader?: readonly string[];
  readonly probeKey?: readonly string[];
  readonly probeName?: readonly string[];
  readonly probeBody?: readonly string[];
  readonly probeHeader?: readonly string[];
}

export const VICTIM_NAME = "the victim";
export const LOAD_NAME = "the load";

const HEADER = /^([\w!#$%&'*+.^`|~-]+):[ \t]*([ -~]*)$/;

export function victimOf(flags: SenderFlags): Sender {
  if (!flags.victimKey) throw new InputError("give --victim-key, or set KVFENCE_VICTIM_KEY");
  const headers = headersOf("--victim-header", flags.victimHeader);
  return {
    name: VICTIM_NAME,
    key: keyOf(VICTIM_NAME, flags.victimKey),
    body: extraBodyOf(flags.victimBody, "--victim-body"),
    headers: headersAt(headers, -1),
  };
}

/** A key, a body or a header is given once for all probes, or once for each. */
export function probesOf(flags: SenderFlags, victim: Sender): Sender[] {
  const { probeKey: keys = [], probeName: names = [], probeBody: bodies = [] } = flags;
  const headers = headersOf("--probe-header", flags.probeHeader);
  const counts = [keys, bodies, ...headers.values()].map(({ length }) => length);
  const probeCount = Math.max(...counts);
  if (probeCount === 0) {
    throw new InputError(
      "give --probe-key, --probe-body or --probe-header, or set KVFENCE_PROBE_KEYS",
    );
  }
  if (counts.some((count) => count > 1 && count < probeCount)) {
    throw new InputError(
      `give --probe-key, --probe-body and each --probe-header once, or once for each of the ${probeCount} probes`,
    );
  }

  const probes = Array.from({ length: probeCount }, (_, index) => {
    const name = names[index] ?? `probe ${index + 1}`;
    return {
      name,
      key: keyOf(name, keys[index] ?? keys[0] ?? victim.key),
      body: extraBodyOf(bodies[index] ?? bodies[0], "--probe-body"),
      headers: headersAt(headers, index),
    };
  });
  if (names.length > probeCount || new Set(probes.map(({ name }) => name)).size < probeCount)
    throw new InputError("--probe-name takes one different name for each probe");
  return probes;
}

export function keyOf(name: string, given: string): string {
  const key = credential.safeParse(given.trim()).data;
  if (key !== undefined) return key;
  throw new InputError(`the key of ${name} is empty, or has a space or a non-ASCII character`);
}

/** Each name's values. An error repeats none of them, since a header may be a credential. */
function headersOf(flag: string, lines: readonly string[] = []): Map<string, string[]> {
  const headers = new Map<string, string[]>();
  for (const line of lines) {
    const [, given, value = ""] = HEADER.exec(line.trim()) ?? [];
    if (given === undefined) throw new InputError(`${flag} must be "Name: value", in ASCII`);
    const name = given.toLowerCase();
    headers.set(name, [...(headers.get(name) ?? []), value]);
  }
  return headers;
}

/** An empty value leaves the header out. */
function headersAt(headers: Map<string, string[]>, index: number): Record<string, string> {
  const own = [...headers].map(([name, values]) => [name, values.at(index) ?? values[0]]);
  return Object.fromEntries(own.filter(([, value]) => value));
}

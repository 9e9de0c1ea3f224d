import type { TimedReply } from "../reply-recorder.ts";
import type { Values } from "./samples.ts";

/** Whether an observable is one that the server reported, and so named. */
export function isFromServer(name: string): boolean {
  return name.startsWith("reply.") || name.startsWith("header.");
}

const TELLING_NAME = /cach|computed|\.cost|timing|time|duration|latency|processing|[_-]ms$/i;
const UNTELLING_NAME = /ratelimit|timestamp|timeout|^cache-control$/i;
const MAX_SERVER_VALUES = 32;
const MAX_NAME_LENGTH = 80;
const MAX_DEPTH = 4;

/** Everything in a reply that a caller could use to tell a hit from a miss. Times are in ms. */
export function observe(reply: TimedReply, isStreamed: boolean): Values {
  const { tokenTimesMs: times } = reply;
  const gaps = times.slice(1).map((timeMs, index) => timeMs - (times[index] ?? 0));
  return {
    time_to_headers: reply.headersMs,
    time_to_first_byte: reply.firstByteMs,
    ...(isStreamed && { time_to_first_token: reply.firstTokenMs }),
    time_to_last_byte: reply.lastByteMs,
    ...(gaps[0] !== undefined && {
      first_token_gap: gaps[0],
      mean_token_gap: gaps.reduce((sum, gap) => sum + gap) / gaps.length,
      longest_token_gap: Math.max(...gaps),
    }),
    ...serverValues(reply),
  };
}

/** Cache counters and server timings, wherever in the body or the headers they are. */
function serverValues({ metadata, headers }: TimedReply): Values {
  const found = [
    ...metadata.flatMap((chunk) => numbersIn(chunk, "reply", MAX_DEPTH)),
    ...Object.entries(headers).flatMap(([name, value]) => numbersInHeader(name, String(value))),
  ].filter(([name]) => TELLING_NAME.test(name));
  const named = found.map(
    ([name, value]) => [name.replace(/[^\w.-]/g, "_").slice(0, MAX_NAME_LENGTH), value] as const,
  );
  return Object.fromEntries([...new Map(named)].slice(0, MAX_SERVER_VALUES));
}

function numbersIn(value: unknown, path: string, depthLeft: number): [string, number][] {
  if (typeof value === "boolean" || Number.isFinite(value)) return [[path, Number(value)]];
  if (typeof value === "string") return [[path, numberIn(value)]];
  if (typeof value !== "object" || value === null || depthLeft === 0) return [];
  return Object.entries(value)
    .filter(([key]) => !UNTELLING_NAME.test(key))
    .flatMap(([key, child]) => numbersIn(child, `${path}.${key}`, depthLeft - 1));
}

function numbersInHeader(name: string, text: string): [string, number][] {
  if (UNTELLING_NAME.test(name)) return [];
  if (name === "server-timing") {
    const entries = text.matchAll(/([\w-]+)[^,]*?;\s*dur=(\d+(?:\.\d+)?)/g);
    return Array.from(entries, ([, metric, duration]) => [
      `header.${name}.${metric}`,
      Number(duration),
    ]);
  }
  return [[`header.${name}`, numberIn(text)]];
}

/** A status in words, such as `TCP_HIT`, counts as 1, and any other text that is no number as 0. */
function numberIn(text: string): number {
  if (/(^|[^a-z])(hit|cached|true)([^a-z]|$)/i.test(text)) return 1;
  const value = Number.parseFloat(text);
  return Number.isFinite(value) ? value : 0;
}

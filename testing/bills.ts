import { expect } from "vitest";

export const PRICES = { prompt: 10, cached: 1, output: 40 };

/** Reads a streamed reply until `pattern` has come, and hangs up. */
export async function hangUpAt(response, pattern = /"(content|text)":"[^"]/) {
  let text = "";
  for await (const chunk of response.body) {
    text += Buffer.from(chunk);
    if (pattern.test(text)) return;
  }
  throw new Error(`The reply ended first: ${text}`);
}

/** What `send` adds to the gateway's usage. It must make one request. */
export async function billOf(gateway, send) {
  const totals = async () => (await gateway.usage())[0] ?? { requests: 0 };
  const before = await totals();
  await send();
  await expect.poll(async () => (await totals()).requests).toBe(before.requests + 1);
  const { tenant: _, ...after } = await totals();
  const added = Object.entries(after).map(([name, count]) => [name, count - (before[name] ?? 0)]);
  return Object.fromEntries(added);
}

/** The bills of one cached request when it is read to a short limit, and when it is hung up on. */
export async function wholeAndStopped(gateway, body, { path, limit = 1000 } = {}) {
  const post = (fields) => gateway.post("alice", { ...body, stream: true, ...fields }, { path });
  const read = async () => (await post({ max_tokens: 2 })).text();
  await billOf(gateway, read);
  const whole = await billOf(gateway, read);
  const stopped = await billOf(gateway, async () => hangUpAt(await post({ max_tokens: limit })));
  return { whole, stopped };
}

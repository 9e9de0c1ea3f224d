import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { freshText, openGateway, say, under, user } from "../../testing/gateway.ts";

// `tiny` has one token a byte, and its template puts 8 before the system text.
const SUPPORT = freshText(600);
const PUBLIC_TOKENS = 608;
const DEADLINE_MS = 400;
const EPHEMERAL = { type: "ephemeral" };

const APIS = {
  chat: {
    path: "/v1/chat/completions",
    body: (system, text) => ({
      messages: under(system, text),
      stream_options: { include_usage: true },
    }),
    endUser: (name) => ({ user: name }),
    counts: (usage) => [usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens],
  },
  responses: {
    path: "/v1/responses",
    body: (instructions, input) => ({ instructions, input }),
    endUser: (name) => ({ user: name }),
    counts: (usage) => [usage.input_tokens, usage.input_tokens_details.cached_tokens],
  },
  messages: {
    path: "/v1/messages",
    // Everything is marked for caching, which must make none of it public.
    body: (system, text) => ({
      system: [{ type: "text", text: system, cache_control: EPHEMERAL }],
      messages: say([{ type: "text", text, cache_control: EPHEMERAL }]),
      cache_control: EPHEMERAL,
    }),
    endUser: (name) => ({ metadata: { user_id: name } }),
    counts: ({ input_tokens: fresh, cache_read_input_tokens: read }) => [fresh + read, read],
  },
};
const NAMES = Object.keys(APIS);
const PAIRS = NAMES.flatMap((first) => NAMES.map((second) => [first, second]));

let gateway;
/** One of its own, or the other tests' requests would fill the queue that padding waits for. */
let padding;
beforeAll(async () => {
  const shared = { policy: "shared" };
  [gateway, padding] = await Promise.all([
    openGateway({
      publicPrompts: { support: { text: SUPPORT } },
      policies: { shared: { scope: "shared" } },
      keys: [user("alice"), user("bob"), user("shared-1", shared), user("shared-2", shared)],
    }),
    openGateway({
      policies: { default: { scope: "shared", padding: { ttftMs: DEADLINE_MS } } },
      keys: [user("padded")],
    }),
  ]);
});
afterAll(() => Promise.all([gateway.close(), padding.close()]));

function post(name, api, prompt, fields = {}) {
  const { path, body } = APIS[api];
  const target = name === "padded" ? padding : gateway;
  return target.post(name, { ...body(...prompt), max_tokens: 1, ...fields }, { path });
}

async function ask(name, api, prompt, fields = {}) {
  const response = await post(name, api, prompt, fields);
  const [total, cached] = APIS[api].counts((await response.json()).usage);
  return { total, cached, publicUse: response.headers.get("kvfence-public") };
}

const freshPrompt = () => [freshText(100), freshText(100)];
const expectFullHit = ({ total, cached }) => expect(total - cached).toBeLessThanOrEqual(16);

describe.each(PAIRS)("a prompt sent to %s and then to %s", (first, second) => {
  test("hits for its sender and misses for a neighbour", async () => {
    const prompt = freshPrompt();
    const { total } = await ask("alice", first, prompt);
    expect(await ask("bob", second, prompt)).toEqual({ total, cached: 0, publicUse: "none" });
    expectFullHit(await ask("alice", second, prompt));
  });

  test("hits for a neighbour under scope shared", async () => {
    const prompt = freshPrompt();
    await ask("shared-1", first, prompt);
    expectFullHit(await ask("shared-2", second, prompt));
  });

  test.each([
    ["end user", (api, name) => APIS[api].endUser(name)],
    ["salt", (_, name) => ({ cache_salt: name })],
  ])("hits only for the same %s", async (_, named) => {
    const prompt = freshPrompt();
    await ask("alice", first, prompt, named(first, "one"));
    expect((await ask("alice", second, prompt, named(second, "two"))).cached).toBe(0);
    expectFullHit(await ask("alice", second, prompt, named(second, "one")));
  });
});

describe.each(NAMES)("%s", (api) => {
  test("shares a public prompt, and nothing after it", async () => {
    const prompt = [SUPPORT, freshText(100)];
    await ask("alice", api, prompt);
    expect(await ask("bob", api, prompt)).toMatchObject({
      cached: PUBLIC_TOKENS,
      publicUse: "shared",
    });
  });

  test.each([false, true])("pads a hit and hides its count, streamed: %s", async (stream) => {
    const prompt = freshPrompt();
    const { total } = await ask("alice", api, prompt);
    await (await post("padded", api, prompt)).text();
    const cachedBefore = (await padding.metric("tokens_total", "cached")) ?? 0;

    const startedMs = performance.now();
    const response = await post("padded", api, prompt, { stream });
    expect(performance.now() - startedMs).toBeGreaterThanOrEqual(DEADLINE_MS);
    const text = await response.text();
    expect(text).toMatch(new RegExp(`"(prompt|input)_tokens":${total}\\b`));
    expect(text).not.toMatch(/cache\w*":[1-9]/);
    expect(await padding.metric("tokens_total", "cached")).toBeGreaterThan(cachedBefore + 190);
  });
});

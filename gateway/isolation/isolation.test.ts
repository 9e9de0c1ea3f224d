import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { freshText, gatewayForTest, openGateway, say, under, user } from "../../testing/gateway.ts";
import { scratchFolder } from "../../testing/scratch.ts";
import { SLOW } from "../../testing/slow.ts";
import { tinyModels } from "../../testing/tiny-worker.ts";

// `tiny` has one token a byte, and its template puts 8 before the system text.
const SUPPORT = freshText(600);
const HANDBOOK = freshText(400);
const PUBLIC_TOKENS = 608;

const expectFullHit = (reply) => expect(reply.prompt - reply.cached).toBeLessThanOrEqual(16);

describe("domains and the public partition", () => {
  let gateway;
  beforeAll(async () => {
    const pair = (policy, second = {}) => [
      user(`${policy}-1`, { policy }),
      user(`${policy}-2`, { policy, ...second }),
    ];
    gateway = await openGateway({
      publicPrompts: {
        support: { text: SUPPORT },
        longer: { text: `${SUPPORT} and more` },
        handbook: { text: HANDBOOK, tenants: ["acme", "initech"] },
      },
      policies: Object.fromEntries(
        ["shared", "tenant", "session", "request"].map((scope) => [scope, { scope }]),
      ),
      keys: [
        user("alice"),
        user("alice-critic", { user: "alice", role: "critic" }),
        user("bob"),
        user("nobody", { user: undefined }),
        user("zoe", { tenant: "globex" }),
        ...pair("shared", { tenant: "globex" }),
        ...pair("tenant"),
        user("tenant-outsider", { tenant: "globex", policy: "tenant" }),
        user("session-1", { policy: "session" }),
        user("request-1", { policy: "request" }),
      ],
    });
  });
  afterAll(() => gateway.close());

  test.each([
    ["in the user's turn", () => under(SUPPORT, freshText(500))],
    ["continuing the system message", () => under(`${SUPPORT}\n${freshText(500)}`, "hello")],
  ])("with private text %s, Alice hits it and Bob hits only the public part", async (_, make) => {
    const messages = make();
    const first = await gateway.chat("alice", messages, { max_tokens: 8 });
    const repeat = await gateway.chat("alice", messages, { max_tokens: 8 });
    const neighbour = await gateway.chat("bob", messages, { max_tokens: 8 });
    expectFullHit(repeat);
    expect([first.cached, neighbour.cached]).toEqual([PUBLIC_TOKENS, PUBLIC_TOKENS]);
    expect([repeat.text, neighbour.text]).toEqual([first.text, first.text]);
    expect(Object.fromEntries(neighbour.headers)).toMatchObject({
      "kvfence-scope": "user",
      "kvfence-public": "shared",
      "kvfence-public-prompt": "support",
    });
  });

  test.each([
    ["shared-1", "shared-2", true],
    ["tenant-1", "tenant-2", true],
    ["tenant-1", "tenant-outsider", false],
    ["tenant-1", "alice", false],
    ["alice", "alice-critic", false],
    ["alice", "zoe", false],
  ])("after %s, %s hits: %s", async (owner, other, hits) => {
    const messages = say(freshText(200));
    await gateway.chat(owner, messages);
    expect((await gateway.chat(other, messages)).cached > 100).toBe(hits);
    expectFullHit(await gateway.chat(owner, messages));
  });

  test.each(["request-1", "session-1", "nobody"])(
    "%s gets public hits and no private reuse",
    async (name) => {
      const messages = under(SUPPORT, freshText(200));
      await gateway.chat(name, messages);
      const repeat = await gateway.chat(name, messages);
      expect([repeat.cached, repeat.headers.get("kvfence-scope")]).toEqual([
        PUBLIC_TOKENS,
        "request",
      ]);
    },
  );

  test.each([
    ["session-1", (name) => [{}, { "kvfence-session": name }]],
    ["alice", (name) => [{}, { "kvfence-session": name }]],
    ["alice", (name) => [{ user: name }]],
    ["alice", (name) => [{ safety_identifier: name }]],
    ["shared-1", (name) => [{ cache_salt: name }]],
  ])("a caller narrows its own domain, case %#", async (name, named) => {
    const messages = say(freshText(200));
    await gateway.chat(name, messages, ...named("one"));
    expect((await gateway.chat(name, messages, ...named("two"))).cached).toBe(0);
    expectFullHit(await gateway.chat(name, messages, ...named("one")));
  });

  test("nothing Bob sends reaches Alice's domain", async () => {
    const text = freshText(200);
    const named = [{ cache_salt: "salt", user: "alice" }, { "kvfence-session": "s" }];
    await gateway.chat("alice", say(text), ...named);
    const steering = { ...named[0], extra_key: "alice", id_slot: 0 };
    const owned = await gateway.post("bob", { messages: say(text), owner: { domain: "alice" } });
    expect(owned.status).toBe(400);
    expect((await gateway.chat("bob", say(text), steering, named[1])).cached).toBe(0);

    const prompt = `<|im_start|>user\n${text}<|im_end|>\n`;
    const typed = async (name, fields) => {
      const options = { path: "/v1/completions", headers: named[1] };
      const response = await gateway.post(name, { prompt, max_tokens: 1, ...fields }, options);
      return (await response.json()).usage.prompt_tokens_details.cached_tokens;
    };
    expect(await typed("zoe", named[0])).toBe(0);
    expect(await typed("alice", named[0])).toBeGreaterThan(190);
  });

  test("a tenant's prompt is private text to an outsider", async () => {
    const member = await gateway.chat("bob", under(HANDBOOK, "hello"));
    expect(member.cached).toBe(416);
    expect(member.headers.get("kvfence-public-prompt")).toBe("handbook");

    const outsider = await gateway.chat("zoe", under(HANDBOOK, "hello"));
    expect(outsider.cached).toBe(0);
    expect(outsider.headers.has("kvfence-public-prompt")).toBe(false);
    expect(outsider.headers.get("kvfence-public")).toBe("none");
  });

  test("the longest prompt matches, and only at the start of the system text", async () => {
    const matchOf = async (messages) =>
      (await gateway.chat("zoe", messages)).headers.get("kvfence-public-prompt");
    const parts = [SUPPORT.slice(0, 9), SUPPORT.slice(9)].map((text) => ({ type: "text", text }));
    expect(await matchOf(under(`${SUPPORT} and more still`, "hi"))).toBe("longer");
    expect(await matchOf(under(`${SUPPORT} and zebras`, "hi"))).toBe("support");
    expect(await matchOf([{ role: "developer", content: parts }])).toBe("support");
    expect(await matchOf(under(`Today is Friday. ${SUPPORT}`, "hi"))).toBeNull();
    expect(await matchOf(say(SUPPORT))).toBeNull();
  });

  test("a later turn hits on the earlier reply too", async () => {
    const opening = say(freshText(100));
    const first = await gateway.chat("zoe", opening, { max_tokens: 64 });
    const next = [...opening, { role: "assistant", content: first.text }, ...say("go on")];
    expect((await gateway.chat("zoe", next)).cached).toBeGreaterThan(first.prompt + 40);
  });
});

test("a prompt file saved on Windows matches either kind of line ending", async () => {
  const lines = [freshText(100), freshText(100)];
  const folder = scratchFolder({ "p.txt": `\ufeff${lines.join("\r\n")}\r\n` });
  const gateway = await gatewayForTest({ publicPrompts: { p: { file: join(folder, "p.txt") } } });
  for (const ending of ["\n", "\r\n"]) {
    expect((await gateway.chat("bob", under(lines.join(ending), "hi"))).cached).toBeGreaterThan(
      200,
    );
  }
});

describe("budgets", () => {
  const CACHE_TOKENS = 4096;
  const KEYS = [user("alice"), user("bob"), user("carol"), user("zoe", { tenant: "globex" })];
  const withCache = async (settings, keys = KEYS) =>
    gatewayForTest({
      models: await tinyModels({ cacheTokens: CACHE_TOKENS, ...settings }),
      keys,
    });

  async function flood(gateway, name, named) {
    for (let sent = 0; sent < 3 * CACHE_TOKENS; sent += 400) {
      await gateway.chat(name, say(freshText(400)), ...named(`name-${sent}`));
    }
  }

  async function repeatOf(gateway, name) {
    const messages = say(freshText(400));
    await gateway.chat(name, messages);
    return gateway.chat(name, messages);
  }

  const sessions = (name) => [{}, { "kvfence-session": name }];

  test.each([
    ["sessions", sessions],
    ["end users", (name) => [{ user: name }]],
  ])("Bob's flood under many %s evicts no one, and leaves room for newcomers", async (_, named) => {
    const gateway = await withCache({});
    const messages = say(freshText(400));
    await gateway.chat("alice", messages);
    await flood(gateway, "bob", named);
    expectFullHit(await gateway.chat("alice", messages));
    expectFullHit(await repeatOf(gateway, "carol"));
    expectFullHit(await repeatOf(gateway, "zoe"));
  });

  test("with pooled eviction the same flood removes Alice's prompt", async () => {
    const gateway = await withCache({ eviction: "pooled" });
    const messages = say(freshText(400));
    await gateway.chat("alice", messages);
    await flood(gateway, "bob", sessions);
    expect((await gateway.chat("alice", messages)).cached).toBe(0);
  });

  test.each([
    [[{ tenant: "acme", user: "alice", reserveTokens: 512 }], 416],
    [[], 0],
  ])(
    "when everyone else floods, the budgets %j leave Alice %i tokens",
    SLOW,
    async (budgets, cached) => {
      const gateway = await withCache({ budgets });
      for (const name of ["bob", "carol", "zoe"]) await flood(gateway, name, sessions);
      expect((await repeatOf(gateway, "alice")).cached).toBe(cached);
    },
  );

  test("a large reserve leaves the rest of the cache to be shared as usual", async () => {
    const gateway = await withCache({
      budgets: [{ tenant: "acme", user: "alice", reserveTokens: 2048 }],
    });
    await flood(gateway, "zoe", sessions);
    await flood(gateway, "bob", sessions);
    expectFullHit(await repeatOf(gateway, "carol"));
  });

  test("a planner's flood leaves room for the same user in another role", async () => {
    const keys = ["planner", "critic"].map((role) => user(role, { user: "alice", role }));
    const gateway = await withCache({}, keys);
    await flood(gateway, "planner", sessions);
    expectFullHit(await repeatOf(gateway, "critic"));
  });

  test("idle private blocks expire, and public ones do not", async () => {
    const gateway = await gatewayForTest({
      models: await tinyModels({ idleTtlMs: 100 }),
      publicPrompts: { support: { text: SUPPORT } },
    });
    const messages = under(SUPPORT, freshText(200));
    await gateway.chat("alice", messages);
    await expect.poll(() => gateway.metric("worker_blocks", "idle")).toBe(0);
    expect((await gateway.chat("alice", messages)).cached).toBe(PUBLIC_TOKENS);
  });
});

test("on the worker, registered tools are shared with their prompt, and no others", async () => {
  const text = freshText(100);
  const toolsOf = (name) => [
    { type: "function", function: { name, description: "d".repeat(300) } },
  ];
  const gateway = await gatewayForTest({
    publicPrompts: { p: { text, tools: toolsOf("listed") } },
  });
  const listed = await gateway.chat("alice", under(text, "hi"), { tools: toolsOf("listed") });
  expect(listed.cached).toBeGreaterThan(400);

  const own = { tools: toolsOf("mine") };
  await gateway.chat("alice", under(text, "hi"), own);
  expect((await gateway.chat("alice", under(text, "hi"), own)).cached).toBeGreaterThan(400);
  // Bob shares what the registered tools have in common with his, which ends where their names begin.
  const common = `<system\n${text}\n\nYou can use these tools:\n{"name":"`;
  expect((await gateway.chat("bob", under(text, "hi"), own)).cached).toBe(common.length);
});

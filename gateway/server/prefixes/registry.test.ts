// Gateways, workers and stores are real. The gateways of one test share a worker and a store.
import { cpSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { configOf, freshText, gatewayForTest, say, user } from "../../../testing/gateway.ts";
import { bearer, startIssuer } from "../../../testing/issuer.ts";
import { newcomersHit, prefixesOf } from "../../../testing/prefixes.ts";
import { OUTSIDE } from "../../../testing/prerequisites.ts";
import { scratchFolder } from "../../../testing/scratch.ts";
import { SLOW } from "../../../testing/slow.ts";
import { tinyModels } from "../../../testing/tiny-worker.ts";
import { startValkey } from "../../../testing/valkey.ts";

async function setUp(changes = {}) {
  const config = {
    state: scratchFolder(),
    models: await tinyModels({}),
    policies: { wide: { prefixes: "tenant" } },
    keys: [user("alice"), user("bob"), user("wide", { policy: "wide" })],
    ...changes,
  };
  const start = (more = {}) => gatewayForTest({ ...config, ...more });
  return { config, start, gateway: await start() };
}

async function register(gateway, holder, name) {
  const text = `${freshText(96)}\n`;
  expect((await prefixesOf(gateway, holder).put(name, { messages: say(text) })).code).toBe(200);
  return text;
}

const hits = async (gateway, holder, text) => (await newcomersHit(gateway, holder, text)) >= 80;
const statesOn = async (gateway, holder) => {
  const all = await prefixesOf(gateway, holder).list();
  return all?.map(({ name, status, problem }) => `${name} ${problem ?? status}`).sort();
};

function storedText(folder) {
  const files = readdirSync(folder, { recursive: true, withFileTypes: true });
  const paths = files
    .filter((file) => file.isFile())
    .map((file) => join(file.parentPath, file.name));
  return paths.map((path) => readFileSync(path, "utf8")).join("");
}

test(
  "a prefix outlasts a restart, unreadable on disk, and a new secret suspends it",
  SLOW,
  async () => {
    const { config, start, gateway } = await setUp();
    const text = await register(gateway, "alice", "merger-plans");
    const stored = storedText(join(config.state, "records-v1"));
    expect(stored).toContain("encrypted");
    for (const word of [text.trim(), "merger-plans", "alice"]) expect(stored).not.toContain(word);

    const rotated = await start({ secret: freshText(40) });
    expect(await statesOn(rotated, "alice")).toEqual(["null secret_changed"]);
    expect(rotated.logs).toContainEqual(expect.objectContaining({ secret_changed: 1 }));
    expect(await hits(rotated, "alice", text)).toBe(false);

    const later = await start();
    await expect.poll(() => statesOn(later, "alice")).toEqual(["merger-plans warm"]);
    expect(await hits(later, "alice", text)).toBe(true);
    await prefixesOf(rotated, "alice").put("merger-plans", { messages: say(text) });
    expect(await hits(rotated, "alice", text)).toBe(true);
  },
);

test("a backup that brings a deleted prefix back does not share it again", SLOW, async () => {
  const { config, start, gateway } = await setUp();
  const text = await register(gateway, "alice", "book");
  const [records, backup] = [join(config.state, "records-v1"), scratchFolder()];
  cpSync(records, backup, { recursive: true, preserveTimestamps: true });
  await prefixesOf(gateway, "alice").delete("book");
  rmSync(records, { recursive: true });
  cpSync(backup, records, { recursive: true, preserveTimestamps: true });

  for (const each of [gateway, await start()]) {
    await expect.poll(() => statesOn(each, "alice")).toEqual(["book state_restored"]);
    expect(await hits(each, "alice", text)).toBe(false);
  }
  await prefixesOf(gateway, "alice").put("book", { messages: say(text) });
  expect(await hits(gateway, "alice", text)).toBe(true);
});

test(
  "a purge takes its user's prefixes and no others, and an end user's takes none",
  SLOW,
  async () => {
    const { config, gateway } = await setUp();
    const texts = {};
    for (const holder of ["alice", "bob", "wide"])
      texts[holder] = await register(gateway, holder, "a");
    const purge = (target) => gateway.admin("purge", { tenant: "acme", ...target });
    await Promise.all(
      [{ user: "bob", endUser: "u1" }, { user: "alice" }, { user: "wide" }].map(purge),
    );

    expect(await hits(gateway, "alice", texts.alice)).toBe(false);
    expect(await hits(gateway, "bob", texts.wide)).toBe(false);
    expect(await statesOn(gateway, "alice")).toEqual([]);
    await expect.poll(() => statesOn(gateway, "bob")).toEqual(["a warm"]);
    expect(await hits(gateway, "bob", texts.bob)).toBe(true);
    const kept = storedText(join(config.state, "records-v1")).match(/"encrypted":"[^"]/g);
    expect(kept).toHaveLength(1);
    expect(await hits(gateway, "bob", await register(gateway, "wide", "a"))).toBe(true);
  },
);

test("a prefix passes to a rotated key, and stops with its key or its policy", SLOW, async () => {
  const { config, gateway } = await setUp();
  const [own, wide] = [await register(gateway, "alice", "a"), await register(gateway, "wide", "a")];
  const reload = (...keys) => gateway.reload(async () => configOf({ ...config, keys }));

  await reload(user("next", { user: "alice" }), user("wide"));
  await expect.poll(() => statesOn(gateway, "wide")).toEqual(["a policy_changed"]);
  expect([await hits(gateway, "next", own), await hits(gateway, "next", wide)]).toEqual([
    true,
    false,
  ]);

  await reload(user("bob"), user("wide", { policy: "wide" }));
  await expect.poll(() => statesOn(gateway, "wide")).toEqual(["a warm"]);
  expect(await hits(gateway, "bob", wide)).toBe(true);
  await reload(user("bob"), user("wide", { policy: "wide", disabled: true }));
  await expect.poll(() => hits(gateway, "bob", wide)).toBe(false);
});

test("a token's prefix is its user's and service's, under the narrower policy", SLOW, async () => {
  const issuer = await startIssuer();
  const corp = { ...issuer.entry, policy: "wide", services: { "*": "default" } };
  const { gateway } = await setUp({ issuers: { corp } });
  const tokenOf = (sub, service) => issuer.sign({ sub, act: service && { sub: service } });
  const text = `${freshText(96)}\n`;
  const own = prefixesOf(gateway, "", await tokenOf("ann", "mail"));
  expect(await own.put("a", { messages: say(text) })).toMatchObject({
    audience: "key",
    status: "warm",
  });

  const seen = [];
  for (const token of [tokenOf("ann", "mail"), tokenOf("ann", "chat"), tokenOf("ben", "mail")]) {
    const { cached } = await gateway.chat(
      "",
      say(`${text}?`),
      { user: "new" },
      bearer(await token),
    );
    seen.push(cached >= 80);
  }
  expect(seen).toEqual([true, false, false]);
});

test("each tenant has a rate of changes, which a repeat does not use", SLOW, async () => {
  const { gateway } = await setUp({
    keys: [user("alice"), user("zoe", { tenant: "globex" })],
    limits: { drainTimeoutMs: 100, prefixChangesPerMinute: 1 },
  });
  const put = (holder, prompt) => prefixesOf(gateway, holder).put("a", { prompt });
  const [first, second] = [freshText(40), freshText(40)];
  const replies = [
    await put("alice", first),
    await put("alice", second),
    await put("alice", first),
  ];
  expect([...replies, await put("zoe", first)].map(({ code }) => code)).toEqual([
    200, 429, 200, 200,
  ]);
});

test("a spent budget stops a registration", SLOW, async () => {
  const usage = { budgets: [{ tenant: "acme", dailyTokens: 50 }] };
  const { gateway } = await setUp({ usage });
  await register(gateway, "alice", "a");
  const refused = await prefixesOf(gateway, "alice").put("b", { prompt: freshText(40) });
  expect(refused.error.code).toBe("budget_exceeded");
});

test(
  "gateways on one Valkey agree after racing writes, and after it restarts",
  OUTSIDE,
  async (context) => {
    const valkey = await startValkey(context);
    const { gateway: left, start } = await setUp({ state: valkey.url });
    const both = [left, await start()];
    const texts = [`${freshText(96)}\n`, `${freshText(96)}\n`];
    const put = (gateway, index) =>
      prefixesOf(gateway, "alice").put("raced", { messages: say(texts[index]) });
    expect((await Promise.all(both.map(put))).map(({ code }) => code)).toEqual([200, 200]);
    const seenBy = (gateway) => Promise.all(texts.map((text) => hits(gateway, "alice", text)));
    const agreed = expect.toBeOneOf(["true,false,true,false", "false,true,false,true"]);
    await expect.poll(async () => (await Promise.all(both.map(seenBy))).join()).toEqual(agreed);

    const gone = await register(left, "alice", "gone");
    const snapshot = await valkey.snapshot();
    await prefixesOf(both[1], "alice").delete("gone");
    await expect.poll(() => statesOn(left, "alice")).toEqual(["raced warm"]);
    await valkey.kill();
    await valkey.start(snapshot);
    for (const gateway of both) {
      await expect
        .poll(() => statesOn(gateway, "alice"))
        .toEqual(["gone state_restored", "raced warm"]);
      expect(await hits(gateway, "alice", gone)).toBe(false);
      expect((await seenBy(gateway)).filter(Boolean)).toHaveLength(1);
    }
  },
);

test(
  "gateways that pass a tenant's count together refuse as one would",
  OUTSIDE,
  async (context) => {
    const { url: state } = await startValkey(context);
    const { start, gateway } = await setUp({ state, limits: { maxPrefixesPerTenant: 4 } });
    const puts = [gateway, await start()].flatMap((each) =>
      [1, 2, 3, 4].map(() =>
        prefixesOf(each, "alice").put(`p${freshText(8)}`, { prompt: freshText(40) }),
      ),
    );
    const refusals = (await Promise.all(puts)).flatMap(({ error }) => error ?? []);
    expect(refusals).toMatchObject(
      Array(4).fill({ code: "prefix_does_not_fit", rule: "prefix_count" }),
    );
  },
);

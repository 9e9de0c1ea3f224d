import { mkdirSync, renameSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { dump } from "js-yaml";
import { expect, onTestFinished, test } from "vitest";
import { sha256Hex } from "../../proto/support/bearer-token.ts";
import { runCli } from "../../testing/cli.ts";
import { modelsAt, startFakeEngine } from "../../testing/engines/fake-engine.ts";
import { ADMIN_KEY, configOf, gatewayForTest, say, user } from "../../testing/gateway.ts";
import { scratchFolder } from "../../testing/scratch.ts";
import { SLOW } from "../../testing/slow.ts";

/** Laid out as Kubernetes mounts a Secret: the file is a link through `..data`, which is swapped. */
function mountedSecret() {
  const folder = scratchFolder();
  let version = 0;
  const swap = (text) => {
    mkdirSync(join(folder, `..${++version}`));
    writeFileSync(join(folder, `..${version}`, "keys.yaml"), text);
    symlinkSync(`..${version}`, join(folder, "..data_tmp"));
    renameSync(join(folder, "..data_tmp"), join(folder, "..data"));
  };
  symlinkSync("..data/keys.yaml", join(folder, "keys.yaml"));
  return { path: join(folder, "keys.yaml"), swap };
}

async function gatewayWith(keys, changes = {}) {
  const secret = mountedSecret();
  secret.swap(dump(keys));
  const engine = await startFakeEngine();
  const settings = {
    keys: [],
    keysFile: secret.path,
    models: modelsAt("vllm", [engine.url]),
    ...changes,
  };
  const gateway = await gatewayForTest(settings);
  const statusFor = async (name) => (await gateway.post(name, { messages: say("Hello") })).status;
  await expect.poll(() => statusFor("alice")).toBe(200);
  return { ...gateway, ...secret, settings, statusFor };
}

test(
  "a swapped Secret changes the keys, and a bad or blank one leaves them and is reported",
  SLOW,
  async () => {
    const gateway = await gatewayWith([user("alice")]);
    for (const bad of ["- { key: k, tenant: [", ""]) {
      gateway.swap(bad);
      await expect.poll(() => gateway.metric("keys_file_refused")).toBe(1);
      expect(await gateway.statusFor("alice")).toBe(200);
      gateway.swap(dump([user("alice")]));
      await expect.poll(() => gateway.metric("keys_file_refused")).toBe(0);
    }
    gateway.swap(dump([user("bob")]));
    await expect.poll(() => gateway.statusFor("bob")).toBe(200);
    expect(await gateway.statusFor("alice")).toBe(401);
  },
);

test(
  "a key with a misspelt policy is left out and named, and the next revocation lands",
  SLOW,
  async () => {
    const gateway = await gatewayWith([user("alice"), user("bob")]);
    const keys = (line) => runCli(["keys", ...line.split(" "), "--file", gateway.path]);
    const { key } = JSON.parse((await keys("new --policy defualt --json")).stdout);
    expect((await keys("revoke --user alice")).status).toBe(0);

    await expect.poll(() => gateway.statusFor("alice")).toBe(401);
    expect(await gateway.statusFor("bob")).toBe(200);
    const headers = { authorization: `Bearer ${key}` };
    expect((await fetch(`${gateway.url}/v1/models`, { headers })).status).toBe(401);

    const named = "keys.yaml:8: [2].policy: no policy has this name";
    await expect.poll(() => gateway.metric("keys_file_mistake", 'line="8"')).toBe(1);
    expect(gateway.logs.some(({ reason }) => reason?.includes(named))).toBe(true);
    const admin = { headers: { authorization: `Bearer ${ADMIN_KEY}` } };
    expect(await (await fetch(`${gateway.adminUrl}/status`, admin)).text()).toContain(named);

    // The policy was only not yet reloaded.
    await gateway.reload(() => configOf({ ...gateway.settings, policies: { defualt: {} } }));
    expect((await fetch(`${gateway.url}/v1/models`, { headers })).status).toBe(200);
    expect(await gateway.metric("keys_file_refused")).toBe(0);
    await gateway.reload(() => configOf(gateway.settings));
    expect(await gateway.metric("reloads_total", "failed")).toBe(1);
    expect((await fetch(`${gateway.url}/v1/models`, { headers })).status).toBe(200);
  },
);

const lineOf = (name) => `- ${JSON.stringify(user(name))}\n`;

test(
  "a file that is cut short keeps the keys of its lost end, and no key that was deleted",
  SLOW,
  async () => {
    const names = ["alice", "bob", "carol", "dave", "erin"];
    const gateway = await gatewayWith(names.map((name) => user(name)));
    const statuses = () => Promise.all(names.map(gateway.statusFor));
    gateway.swap(`${lineOf("alice")}${lineOf("carol")}- {"ke`);
    await expect.poll(statuses).toEqual([200, 401, 200, 200, 200]);
    // Someone has edited the file and left its end as it was, so that is no failed write.
    gateway.swap(`${lineOf("alice")}- {"ke`);
    await expect.poll(statuses).toEqual([200, 401, 401, 401, 401]);
  },
);

test.each([200, 10])(
  "a revocation lands in a file that is written every %i ms",
  async (intervalMs) => {
    const gateway = await gatewayWith([user("alice"), user("bob")]);
    let count = 0;
    const write = () => writeFileSync(gateway.path, lineOf(`new-${count++}`) + lineOf("bob"));
    const writer = setInterval(write, intervalMs);
    onTestFinished(() => clearInterval(writer));
    await expect.poll(() => gateway.statusFor("alice")).toBe(401);
    expect(await gateway.statusFor("bob")).toBe(200);
  },
);

test("expired and disabled keys are refused, and the log names each key", async () => {
  const gateway = await gatewayWith([
    user("alice", { name: "current", expires: "2999-01-01" }),
    user("bob", { name: "old", expires: "2020-01-01T12:00:00+02:00" }),
    user("carol", { name: "revoked", disabled: true }),
  ]);
  expect([await gateway.statusFor("bob"), await gateway.statusFor("carol")]).toEqual([401, 401]);
  expect(gateway.logs.filter(({ key }) => key).slice(-3)).toMatchObject([
    { key: "current", outcome: "ok" },
    { key: "old", outcome: "invalid_api_key", rule: "expired" },
    { key: "revoked", outcome: "invalid_api_key", rule: "disabled" },
  ]);
});

test("a tenant can be revoked and then purged", async () => {
  const gateway = await gatewayWith([user("alice"), user("zoe", { tenant: "globex" })]);
  expect(
    (await runCli(["keys", "revoke", "--tenant", "acme", "--file", gateway.path])).status,
  ).toBe(0);
  await expect.poll(() => gateway.statusFor("alice")).toBe(401);
  const purge = ["purge", "--tenant", "acme", "--url", gateway.adminUrl, "--admin-key", ADMIN_KEY];
  expect((await runCli(purge)).status).toBe(0);
  expect(await gateway.statusFor("zoe")).toBe(200);
});

test("a tenant's rate changes with a reload", async () => {
  const engine = await startFakeEngine();
  const models = modelsAt("vllm", [engine.url]);
  const gateway = await gatewayForTest({ models });
  const statuses = async () => [
    (await gateway.post("alice", { messages: say("Hello") })).status,
    (await gateway.post("alice", { messages: say("Hello") })).status,
  ];
  expect(await statuses()).toEqual([200, 200]);
  const rate = { requestsPerMinute: 1, burstSeconds: 1 };
  gateway.reload(() =>
    configOf({ models, limits: { drainTimeoutMs: 100, tenantRates: { acme: rate } } }),
  );
  expect(await statuses()).toEqual([200, 429]);
});

test("a budget that a revocation leaves idle stops no start or reload, but a new one is refused", async () => {
  const budgets = [{ tenant: "gone", monthlyTokens: 5 }];
  const gateway = await gatewayWith([user("alice")], { usage: { budgets } });
  const admin = { headers: { authorization: `Bearer ${ADMIN_KEY}` } };
  const page = await (await fetch(`${gateway.adminUrl}/status`, admin)).text();
  expect(page).toContain("applies to no caller");

  async function failuresAfterAdding(tenant) {
    const usage = { budgets: [{ tenant, monthlyTokens: 5 }, ...budgets] };
    await gateway.reload(() => configOf({ ...gateway.settings, usage }));
    return gateway.metric("reloads_total", "failed");
  }
  expect([await failuresAfterAdding("acme"), await failuresAfterAdding("acne")]).toEqual([0, 1]);
});

test("a short key is refused, also where only its hash is listed", async () => {
  const gateway = await gatewayWith([user("alice"), { sha256: sha256Hex("test"), tenant: "acme" }]);
  const headers = { authorization: "Bearer test" };
  const response = await gateway.post("", { messages: say("Hello") }, { headers });
  expect(response.status).toBe(401);
  expect(gateway.logs.at(-1)).toMatchObject({ rule: "too_short" });
});

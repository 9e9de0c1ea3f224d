// The gateway is a process that gets real signals. The engine is a double, and is not called.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { dump } from "js-yaml";
import { expect, test } from "vitest";
import { runCli } from "../../testing/cli.ts";
import { modelsAt, startFakeEngine } from "../../testing/engines/fake-engine.ts";
import { ADMIN_KEY, keyOf, SECRET, user } from "../../testing/gateway.ts";
import { scratchFolder } from "../../testing/scratch.ts";
import { serveGateway } from "../../testing/served-gateway.ts";
import { SLOW } from "../../testing/slow.ts";

const listOf = (keys) => keys.map((entry) => `- ${JSON.stringify(entry)}\n`).join("");

async function serve(fileKeys, ownKeys = []) {
  const folder = scratchFolder();
  const [path, keysFile] = ["kvfence.yaml", "keys.yaml"].map((name) => join(folder, name));
  const settings = {
    listen: "127.0.0.1:0",
    admin: { listen: "127.0.0.1:0", key: ADMIN_KEY },
    secret: SECRET,
    models: modelsAt("vllm", [(await startFakeEngine()).url]),
    keysFile,
  };
  const writeConfig = (keys, more = "") => writeFileSync(path, dump({ keys, ...settings }) + more);
  writeConfig(ownKeys);
  writeFileSync(keysFile, listOf(fileKeys));
  const gateway = await serveGateway(path);

  async function admitted(...names) {
    const statuses = names.map(async (name) => {
      const headers = { authorization: `Bearer ${keyOf(name)}` };
      return (await fetch(`${gateway.url}/v1/models`, { headers })).status;
    });
    return (await Promise.all(statuses)).map((status) => status === 200);
  }
  async function hangUp(outcome) {
    const before = await gateway.metric("reloads_total", outcome);
    gateway.child.kill("SIGHUP");
    await expect.poll(() => gateway.metric("reloads_total", outcome)).toBe(before + 1);
  }
  return { ...gateway, path, keysFile, writeConfig, admitted, hangUp };
}

test(
  "among 5,000 keys, a bad entry stops no start, reload or revocation, and check reports it",
  SLOW,
  async () => {
    const many = Array.from({ length: 5000 }, (_, index) => user(`u${index}`));
    const gateway = await serve([user("bad", { policy: "defualt" }), ...many]);
    expect(await gateway.admitted("bad", "u0", "u4999")).toEqual([false, true, true]);

    const revoke = await runCli(["keys", "revoke", "--user", "u4999", "--config", gateway.path]);
    expect(revoke.status).toBe(0);
    await gateway.hangUp("ok");
    expect(await gateway.admitted("bad", "u0", "u4999")).toEqual([false, true, false]);
    expect(await runCli(["check", "--config", gateway.path])).toMatchObject({
      status: 2,
      stderr: expect.stringContaining("keys.yaml:1: [0].policy: no policy has this name"),
    });
  },
);

test(
  "a config that is refused still revokes, in its own keys and in the keys file, and adds none",
  SLOW,
  async () => {
    const [a, b, c, d, e] = ["a", "b", "c", "d", "e"].map((name) => user(name));
    const gateway = await serve([user("filed"), user("kept")], [a, b, c, d, e]);
    writeFileSync(gateway.keysFile, listOf([user("kept")]));
    gateway.writeConfig([{ ...a, disabled: true }, c, d, e, user("new")], "limts: {}\n");
    await gateway.hangUp("failed");
    expect(await gateway.admitted("a", "b", "c", "new")).toEqual([false, false, true, false]);
    await expect.poll(() => gateway.admitted("filed", "kept")).toEqual([false, true]);

    gateway.writeConfig([d, e], "limits: { oops\n");
    await gateway.hangUp("failed");
    expect(await gateway.admitted("c", "d")).toEqual([false, true]);

    gateway.writeConfig([d, e]);
    await gateway.hangUp("ok");
    // This one has no mistake that can be seen until its keys file is looked for.
    writeFileSync(
      gateway.path,
      dump({
        keys: [e],
        keysFile: "gone.yaml",
        models: modelsAt("vllm", ["http://127.0.0.1:1"]),
      }),
    );
    await gateway.hangUp("failed");
    expect(await gateway.admitted("d", "e", "kept")).toEqual([false, true, true]);
  },
);

// The gateway is a process that gets real signals. The engines are doubles that can hold a stream open.
import { writeFileSync } from "node:fs";
import { expect, test } from "vitest";
import { modelsAt } from "../../testing/engines/fake-engine.ts";
import { startPacedEngine } from "../../testing/engines/paced-engine.ts";
import { freshText, say, under, user } from "../../testing/gateway.ts";
import { streamLoad, streamOutcome } from "../../testing/load.ts";
import { scratchFolder } from "../../testing/scratch.ts";
import { serveGateway, writeConfig } from "../../testing/served-gateway.ts";
import { SLOW } from "../../testing/slow.ts";

async function setUp() {
  const engines = [await startPacedEngine(), await startPacedEngine()];
  const folder = scratchFolder();
  const config = { models: modelsAt("vllm", [engines[0].url]) };
  const path = writeConfig(folder, config);
  const gateway = await serveGateway(path);

  async function hangUp(outcome) {
    const before = await gateway.metric("reloads_total", outcome);
    gateway.child.kill("SIGHUP");
    await expect.poll(() => gateway.metric("reloads_total", outcome)).toBe(before + 1);
  }
  function reload(changes) {
    writeConfig(folder, Object.assign(config, changes));
    return hangUp("ok");
  }
  return { engines, gateway, path, hangUp, reload };
}

test(
  "under load, reloads change keys, policies, prompts, replicas and models, and cut off nothing",
  SLOW,
  async () => {
    const { engines, gateway, reload } = await setUp();
    const [first, second] = engines;
    const load = streamLoad(gateway, "alice");
    const held = streamOutcome(gateway, "bob", "<hold>");
    await expect.poll(() => first.held.length).toBe(1);

    const system = freshText(300);
    await reload({
      keys: [user("alice"), user("carol", { policy: "terse" })],
      policies: { terse: { maxOutputTokens: 7 } },
      publicPrompts: { guide: { text: system } },
    });
    expect(await streamOutcome(gateway, "bob", "<slow>")).toBe("invalid_api_key");
    await gateway.chat("carol", say("TERSE"), { max_tokens: 100 });
    expect(first.requestsWith("TERSE")[0].body.max_tokens).toBe(7);
    const publicUse = async () =>
      (await gateway.chat("carol", under(system, "hi"))).headers.get("kvfence-public");
    await expect.poll(publicUse).toBe("shared");

    await reload({ models: modelsAt("vllm", [first.url], { upstreamModel: "renamed" }) });
    await expect.poll(() => first.requestsWith("<slow>").at(-1)?.body.model).toBe("renamed");

    await reload({
      models: modelsAt("vllm", [first.url, second.url], { upstreamModel: "renamed" }),
    });
    await expect.poll(() => second.requestsWith("<slow>").length).toBeGreaterThan(0);
    await reload({ models: modelsAt("vllm", [second.url], { upstreamModel: "renamed" }) });
    await expect.poll(() => gateway.metric("replicas")).toBe(1);

    await load.stop();
    first.releaseAll();
    expect(await held).toBe("ok");
    expect(new Set(load.outcomes)).toEqual(new Set(["ok"]));
  },
);

test(
  "a reload keeps caches, a bad file adds nothing, and a removed model finishes its streams",
  SLOW,
  async () => {
    const { engines, gateway, path, hangUp, reload } = await setUp();
    const document = say(freshText(300));
    await gateway.chat("alice", document);
    await reload({ limits: { maxTools: 1 } });
    expect((await gateway.chat("alice", document)).cached).toBeGreaterThan(300);
    await gateway.waitFor(/"limits".*only at a restart/);

    const held = streamOutcome(gateway, "alice", "<hold>");
    await expect.poll(() => engines[0].held.length).toBe(1);
    for (const text of [
      "{ not: [valid",
      JSON.stringify({ keys: [user("alice"), user("carol")], models: {} }),
    ]) {
      writeFileSync(path, text);
      await hangUp("failed");
      expect(await streamOutcome(gateway, "alice", "<slow>")).toBe("ok");
      expect(await streamOutcome(gateway, "carol", "<slow>")).toBe("invalid_api_key");
    }

    await reload({ models: { other: modelsAt("vllm", [engines[1].url]).m } });
    expect(await streamOutcome(gateway, "alice", "<slow>")).toBe("model_not_found");
    await expect
      .poll(() => streamOutcome(gateway, "alice", "<slow>", { model: "other" }))
      .toBe("ok");
    engines[0].releaseAll();
    expect(await held).toBe("ok");
  },
);

test(
  "a reload that swaps every replica serves from the old until the new are probed",
  SLOW,
  async () => {
    const { engines, gateway, reload } = await setUp();
    engines[1].msPerUncachedCharacter = 0.02;
    const load = streamLoad(gateway, "alice");
    await reload({ models: modelsAt("vllm", [engines[1].url]) });
    await expect.poll(() => engines[1].requestsWith("<slow>").length).toBeGreaterThan(0);
    await expect.poll(() => gateway.metric("replicas")).toBe(1);
    await load.stop();
    expect(new Set(load.outcomes)).toEqual(new Set(["ok"]));
  },
);

test(
  "new settings that cannot serve count as a failure, and wait behind the old ones",
  SLOW,
  async () => {
    const { engines, gateway, reload } = await setUp();
    const { intercept } = engines[1];
    engines[1].intercept = (_call, response) => Boolean(response.writeHead(401).end());
    await reload({ models: modelsAt("vllm", [engines[1].url], { apiKey: "not-yet" }) });
    await expect.poll(() => gateway.metric("reloads_total", "failed")).toBe(1);
    expect(await streamOutcome(gateway, "alice", "<slow>")).toBe("ok");

    engines[1].intercept = intercept;
    const servedByNew = async () => {
      expect(await streamOutcome(gateway, "alice", "<slow>")).toBe("ok");
      return engines[1].requestsWith("<slow>").length;
    };
    await expect.poll(servedByNew).toBeGreaterThan(0);
  },
);

test("a replica that a reload removed stays away while later settings start up", SLOW, async () => {
  const { engines, gateway, reload } = await setUp();
  const [removed, kept] = engines;
  await reload({ models: modelsAt("vllm", [kept.url]) });
  await gateway.waitFor(/the replica is leaving/);
  kept.msPerUncachedCharacter = 0.2;
  removed.requests.length = 0;

  await reload({ models: modelsAt("vllm", [kept.url], { upstreamModel: "renamed" }) });
  const servedModel = async () => {
    await streamOutcome(gateway, "alice", "<slow>");
    return kept.requestsWith("<slow>").at(-1)?.body.model;
  };
  await expect.poll(servedModel).toBe("renamed");
  expect(removed.requests.length).toBe(0);
});

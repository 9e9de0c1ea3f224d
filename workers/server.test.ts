import { once } from "node:events";
import { promisify } from "node:util";
import { credentials, Metadata, makeClientConstructor, status } from "@grpc/grpc-js";
import { service as healthService } from "grpc-health-check";
import { afterAll, beforeAll, expect, test } from "vitest";
import { WORKER_SERVICE_NAME, WorkerService } from "../proto/worker/service.ts";
import { workerSettingsSchema } from "../proto/worker/settings.ts";
import { SLOW } from "../testing/slow.ts";
import { startWorker } from "./server.ts";

const TOKEN = "the-worker-token-for-tests";
let worker;
let stub;
let instanceId;

function bearer(token) {
  const metadata = new Metadata();
  if (token) metadata.set("authorization", `Bearer ${token}`);
  return metadata;
}

const call = (method, request = {}, token = TOKEN) =>
  promisify(stub[method].bind(stub))(request, bearer(token));

function generate(fields, token = TOKEN) {
  const request = { instanceId, queuePath: ["t", "u"], text: "x".repeat(100), maxOutputTokens: 1 };
  return stub.Generate({ ...request, ...fields }, bearer(token));
}

const finishOf = async (fields) => (await generate(fields).toArray()).at(-1).finish;

beforeAll(async () => {
  const settings = workerSettingsSchema.parse({ source: "tiny", threads: 1 });
  worker = await startWorker({ settings, token: TOKEN, listen: { host: "127.0.0.1", port: 0 } });
  // A small window, so that a reader who stops is felt within one reply.
  const options = { "grpc-node.flow_control_window": 1024, "grpc.enable_http_proxy": 0 };
  stub = new WorkerService(
    `127.0.0.1:${worker.address.port}`,
    credentials.createInsecure(),
    options,
  );
  ({ instanceId } = await call("Describe"));
});

afterAll(async () => {
  stub.close();
  await worker.close(0);
});

test.each(["", "another-token-of-some-length"])(
  "every method refuses the token %j",
  async (token) => {
    const refused = { code: status.UNAUTHENTICATED };
    for (const method of [
      "CountTokens",
      "Describe",
      "GetStats",
      "SetReserves",
      "RegisterPublicPrompt",
      "HoldPrefix",
      "RenewPrefixes",
      "Release",
    ]) {
      await expect(call(method, {}, token)).rejects.toMatchObject(refused);
    }
    await expect(generate({}, token).toArray()).rejects.toMatchObject(refused);
  },
);

test("the standard health service answers without a token", async () => {
  const Health = makeClientConstructor(healthService, "Health");
  const health = new Health(`127.0.0.1:${worker.address.port}`, credentials.createInsecure());
  const reply = await promisify(health.check.bind(health))({ service: WORKER_SERVICE_NAME });
  health.close();
  expect(reply.status).toBe("SERVING");
});

test("a request meant for an earlier run of the worker is refused", async () => {
  await expect(finishOf({ instanceId: "old" })).rejects.toMatchObject({
    code: status.FAILED_PRECONDITION,
  });
});

test("a hit skips the computation of its cached tokens", async () => {
  const computedBy = async () => {
    const before = await call("GetStats");
    await finishOf({ owner: { domain: "d", party: "p" } });
    return (await call("GetStats")).computedTokens - before.computedTokens;
  };
  expect([await computedBy(), await computedBy()]).toEqual([100, 4]);
});

test("the public boundary comes from the tokens, not from what a request claims", async () => {
  const systemText = "s".repeat(200);
  const { pinnedTokens } = await call("RegisterPublicPrompt", {
    partition: "p",
    systemText,
    ttlMs: 2000,
  });
  const cachedFor = async (content, domain) => {
    const chat = { messages: [{ role: "system", content }] };
    const owner = { domain, party: domain };
    return (await finishOf({ text: undefined, chat, owner, publicPartitions: ["p"] })).cachedTokens;
  };
  const forged = "s".repeat(50) + "private".repeat(30);
  expect(await cachedFor(systemText, "alice")).toBe(pinnedTokens);
  expect(await cachedFor(forged, "alice")).toBe(48);
  expect(await cachedFor(forged, "bob")).toBe(48);
  expect(await cachedFor(forged, "alice")).toBeGreaterThan(250);

  await expect.poll(async () => (await call("GetStats")).publicBlocks).toBe(0);
});

test(
  "a reader that stops pauses its own request alone, and cancelling frees it",
  SLOW,
  async () => {
    const stalled = generate({ owner: { domain: "slow", party: "slow" }, maxOutputTokens: 16_000 });
    stalled.on("error", () => {});
    await once(stalled, "readable");
    let previous;
    const hasPaused = async () => {
      const before = previous;
      previous = (await call("GetStats")).pinnedBlocks;
      return previous > 0 && previous === before;
    };
    await expect.poll(hasPaused, { interval: 500, timeout: 600_000 }).toBe(true);
    expect(previous * 16).toBeLessThan(15_000);
    expect((await finishOf({})).outputTokens).toBe(1);

    stalled.cancel();
    await expect
      .poll(() => call("GetStats"))
      .toMatchObject({ pinnedBlocks: 0, runningRequests: 0 });
  },
);

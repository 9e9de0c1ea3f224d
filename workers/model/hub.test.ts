// The hub is a double here, to cause faults. The tests of the default model use the real one.
import { createHash } from "node:crypto";
import { existsSync, readFileSync } from "node:fs";
import { basename, join } from "node:path";
import { expect, test } from "vitest";
import { serveHttp } from "../../testing/http-server.ts";
import { scratchFolder } from "../../testing/scratch.ts";
import { hubFolder } from "./hub.ts";
import { writeTinyModel } from "./tiny.ts";

const WEIGHTS = "model.safetensors";

async function fakeHub() {
  const source = scratchFolder();
  await writeTinyModel(source);
  const hub = { weightRequests: [], sendWeights: (response, bytes) => response.end(bytes) };
  const server = await serveHttp((request, response) => {
    const path = join(source, basename(request.url));
    if (!request.url.startsWith("/o/m/") || !existsSync(path)) return response.writeHead(404).end();
    const bytes = readFileSync(path);
    const start = Number(/\d+/.exec(request.headers.range ?? "0")[0]);
    response.writeHead(start > 0 ? 206 : 200, {
      "x-repo-commit": "c".repeat(40),
      etag: `"${createHash("sha256").update(bytes).digest("hex")}"`,
      "content-length": bytes.length - start,
    });
    if (request.method === "HEAD" || !path.endsWith(WEIGHTS)) return response.end(bytes);
    hub.weightRequests.push(start);
    hub.sendWeights(response, bytes.subarray(start));
  });
  const env = { HF_ENDPOINT: server.url, KVFENCE_CACHE: scratchFolder() };
  const isWhole = (folder) =>
    readFileSync(join(folder, WEIGHTS)).equals(readFileSync(join(source, WEIGHTS)));
  return Object.assign(hub, { server, isWhole, fetch: (name = "o/m") => hubFolder(name, env) });
}

test("a later start continues an interrupted download, and then needs no hub", async () => {
  const hub = await fakeHub();
  hub.sendWeights = (response, bytes) => {
    const part = bytes.subarray(0, hub.weightRequests.length === 1 ? 100_000 : 0);
    response.write(part, () => setTimeout(() => response.destroy(), 100));
  };
  await expect(hub.fetch()).rejects.toThrow(/the next start continues/);

  hub.sendWeights = (response, bytes) => response.end(bytes);
  const folder = await hub.fetch();
  expect(hub.weightRequests.at(-1)).toBeGreaterThan(0);
  expect(hub.isWhole(folder)).toBe(true);

  await hub.server.close();
  expect(await hub.fetch()).toBe(folder);
});

test("a corrupted download is discarded", async () => {
  const hub = await fakeHub();
  hub.sendWeights = (response, bytes) => response.end(bytes.fill(7, 5000, 5010));
  await expect(hub.fetch()).rejects.toThrow(/checksum is wrong/);
  hub.sendWeights = (response, bytes) => response.end(bytes);
  expect(hub.isWhole(await hub.fetch())).toBe(true);
});

test("two downloads at once both end with the whole model", async () => {
  const hub = await fakeHub();
  const folders = await Promise.all([hub.fetch(), hub.fetch()]);
  expect(folders.map(hub.isWhole)).toEqual([true, true]);
});

test("an unsupported architecture is refused before its weights are fetched", async () => {
  const refusing = await serveHttp((_, response) => {
    response.setHeader("x-repo-commit", "d".repeat(40));
    response.end(JSON.stringify({ architectures: ["MambaForCausalLM"] }));
  });
  const env = { HF_ENDPOINT: refusing.url, KVFENCE_CACHE: scratchFolder() };
  await expect(hubFolder("o/m", env)).rejects.toThrow(/MambaForCausalLM/);
});

test("a name that the hub lacks is called a wrong name, not an outage", async () => {
  const hub = await fakeHub();
  await expect(hub.fetch("o/typo")).rejects.toThrow(/o\/typo is neither/);
});

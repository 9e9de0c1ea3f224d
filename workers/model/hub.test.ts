// The hub is a double here, to cause faults. The tests of the default model use the real one.

import { createHash } from "node:crypto";
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { expect, test } from "vitest";
import { startCli } from "../../testing/cli.ts";
import { serveHttp } from "../../testing/http-server.ts";
import { scratchFolder } from "../../testing/scratch.ts";
import { SLOW } from "../../testing/slow.ts";
import { hubFolder } from "./hub.ts";
import { writeTinyModel } from "./tiny.ts";

const WEIGHTS = "model.safetensors";

async function fakeHub() {
  const source = scratchFolder();
  await writeTinyModel(source);
  const hub = {
    weightRequests: [],
    sendWeights: (response, bytes) => response.end(bytes),
    commits: { main: "c".repeat(40) },
    /** May answer in the hub's place. */
    intercept: (_request, _response) => false,
  };
  const server = await serveHttp((request, response) => {
    if (hub.intercept(request, response)) return;
    const revision = decodeURIComponent(request.url.split("/")[4]);
    const commit = Object.values(hub.commits).includes(revision) ? revision : hub.commits[revision];
    if (commit === undefined) return response.writeHead(404).end();
    const path = join(source, basename(request.url));
    if (!request.url.startsWith("/o/m/") || !existsSync(path)) return response.writeHead(404).end();
    const bytes = readFileSync(path);
    const start = Number(/\d+/.exec(request.headers.range ?? "0")[0]);
    response.writeHead(start > 0 ? 206 : 200, {
      "x-repo-commit": commit,
      etag: `"${createHash("sha256").update(bytes).digest("hex")}"`,
      "content-length": bytes.length - start,
    });
    if (request.method === "HEAD" || !path.endsWith(WEIGHTS)) return response.end(bytes);
    hub.weightRequests.push(start);
    hub.sendWeights(response, bytes.subarray(start));
  });
  const env = { HF_ENDPOINT: server.url, KVFENCE_CACHE: scratchFolder(), HOME: scratchFolder() };
  const isWhole = (folder) =>
    readFileSync(join(folder, WEIGHTS)).equals(readFileSync(join(source, WEIGHTS)));
  return Object.assign(hub, {
    server,
    env,
    isWhole,
    fetch: (name = "o/m") => hubFolder(name, env),
  });
}

test("a later start continues an interrupted download, and then needs no hub", SLOW, async () => {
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
  const env = { HF_ENDPOINT: refusing.url, KVFENCE_CACHE: scratchFolder(), HOME: scratchFolder() };
  await expect(hubFolder("o/m", env)).rejects.toThrow(/MambaForCausalLM/);
});

test("a name that the hub lacks is called a wrong name, not an outage", async () => {
  const hub = await fakeHub();
  await expect(hub.fetch("o/typo")).rejects.toThrow(/o\/typo is neither/);
});

function saveToken({ env }, path = ".cache/huggingface/token") {
  mkdirSync(dirname(join(env.HOME, path)), { recursive: true });
  writeFileSync(join(env.HOME, path), "hf_saved\r\n");
}

/** Makes the hub answer 401 unless the header is this one. */
function demandAuthorization(hub, header) {
  hub.intercept = ({ headers }, response) =>
    headers.authorization !== header && response.writeHead(401).end();
}

test.each([
  [".cache/huggingface/token", {}],
  ["xdg/huggingface/token", { XDG_CACHE_HOME: "~/xdg" }],
  ["hf/token", { HF_HOME: "$HOME/hf", XDG_CACHE_HOME: "~/xdg" }],
  ["mine", { HF_TOKEN_PATH: "~/mine", HF_HOME: "~/hf" }],
])("a token saved in %s opens a gated model", async (path, env) => {
  const hub = await fakeHub();
  Object.assign(hub.env, env);
  saveToken(hub, path);
  demandAuthorization(hub, "Bearer hf_saved");
  expect(hub.isWhole(await hub.fetch())).toBe(true);
});

test.each(["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"])("%s outranks a saved token", async (name) => {
  const hub = await fakeHub();
  hub.env[name] = "hf_given";
  saveToken(hub);
  demandAuthorization(hub, "Bearer hf_given");
  expect(hub.isWhole(await hub.fetch())).toBe(true);
});

test("HF_HUB_DISABLE_IMPLICIT_TOKEN keeps a saved token at home", async () => {
  const hub = await fakeHub();
  hub.env.HF_HUB_DISABLE_IMPLICIT_TOKEN = "1";
  saveToken(hub);
  demandAuthorization(hub, "Bearer hf_saved");
  await expect(hub.fetch()).rejects.toThrow(/needs HF_TOKEN/);
});

test("an expired login does not keep a public model away", async () => {
  const hub = await fakeHub();
  saveToken(hub);
  demandAuthorization(hub, undefined);
  expect(hub.isWhole(await hub.fetch())).toBe(true);
});

test.each(["http:", ""])("a redirect to %s//storage carries no token", async (scheme) => {
  const [hub, storage] = [await fakeHub(), await fakeHub()];
  hub.env.HF_TOKEN = "hf_given";
  demandAuthorization(storage, undefined);
  hub.intercept = ({ url }, response) => {
    const location = storage.server.url.replace("http:", scheme) + url;
    return url.endsWith(WEIGHTS) && response.writeHead(302, { location }).end();
  };
  expect(hub.isWhole(await hub.fetch())).toBe(true);
});

test("each revision keeps its own commit, also once the hub is gone", async () => {
  const hub = await fakeHub();
  const [newest, tagged, proposed] = ["c", "a", "b"].map((digit) => digit.repeat(40));
  Object.assign(hub.commits, { "v1.0": tagged, "refs/pr/1": proposed });
  const commitsOf = async (...pins) => {
    const folders = [];
    for (const pin of pins) folders.push(await hub.fetch(`o/m${pin}`));
    return folders.map((folder) => basename(folder));
  };
  const pins = ["", "@v1.0", "@refs/pr/1", `@${tagged}`];
  expect(await commitsOf(...pins)).toEqual([newest, tagged, proposed, tagged]);
  await expect(hub.fetch("o/m@v2")).rejects.toThrow(/o\/m@v2 is neither.*the revision/);

  await hub.server.close();
  expect(await commitsOf(...pins, `@${newest}`)).toEqual([
    newest,
    tagged,
    proposed,
    tagged,
    newest,
  ]);
});

test("a mirror that answers a pinned commit with another is refused", async () => {
  const hub = await fakeHub();
  hub.commits["a".repeat(40)] = "b".repeat(40);
  await expect(hub.fetch(`o/m@${"a".repeat(40)}`)).rejects.toThrow(/is neither/);
});

test("the gateway serves a pinned revision", SLOW, async () => {
  const hub = await fakeHub();
  hub.commits = { v1: "a".repeat(40) };
  const gateway = startCli(["serve", "--listen", "127.0.0.1:0", "--source", "o/m@v1"], hub.env);
  expect((await gateway.waitFor(/Ready|kvfence: .*/))[0]).toBe("Ready");
});

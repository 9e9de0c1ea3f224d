import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { expect, onTestFinished, test, vi } from "vitest";
import { serveHttp } from "../../../testing/http-server.ts";
import { scratchFolder } from "../../../testing/scratch.ts";
import { readKvSize } from "./kv-size.ts";

const FIELDS = '"num_hidden_layers": 2, "num_attention_heads": 4, "hidden_size": 256';
const CONFIG = `{${FIELDS}}`;
const BYTES_PER_TOKEN = 2048;

const bytesOf = async (source) => (await readKvSize(source, 16)).bytesPerToken;
const fileOf = (content) => join(scratchFolder({ c: content }), "c");

async function serveHub(handler, env = {}) {
  const { url } = await serveHttp(handler);
  const own = { HF_ENDPOINT: url, HF_HUB_OFFLINE: "", HF_TOKEN: "a-token", no_proxy: "*", ...env };
  for (const [name, value] of Object.entries(own)) vi.stubEnv(name, value);
  onTestFinished(() => void vi.unstubAllEnvs());
}

test.each([
  ["gzipped, with a byte-order mark", gzipSync(`\ufeff${CONFIG}\r\n`)],
  ["as Python saves it", `{${FIELDS}, "limit": [-Infinity, Infinity], "a": NaN, "b": "\\"NaN"}`],
])("a file may be %s", async (_, content) => {
  expect(await bytesOf(fileOf(content))).toBe(BYTES_PER_TOKEN);
});

test("a size that is not finite is refused", async () => {
  await expect(bytesOf(fileOf(`{${FIELDS}, "head_dim": NaN}`))).rejects.toThrow("head_dim");
});

test("a model's folder stands for its config.json", async () => {
  expect(await bytesOf(scratchFolder({ "config.json": CONFIG }))).toBe(BYTES_PER_TOKEN);
});

test("a hub name is fetched at its revision, with the token", async () => {
  const requests = [];
  await serveHub(({ url, headers }, response) => {
    requests.push([url, headers.authorization]);
    response.end(CONFIG);
  });
  expect(await bytesOf("acme/model-1.5B@v2")).toBe(BYTES_PER_TOKEN);
  expect(requests).toEqual([["/acme/model-1.5B/resolve/v2/config.json", "Bearer a-token"]]);
});

test.each([
  ["acme/gated", 401, {}, "a gated or private model needs HF_TOKEN"],
  ["acme/model", 500, {}, "the hub answered 500"],
  ["acme/model", 200, { HF_HUB_OFFLINE: "1" }, "while HF_HUB_OFFLINE is set"],
  ["acme/config.json", 200, {}, /no such file$/],
])("%s, where the hub would answer %d, with %j", async (name, status, env, message) => {
  await serveHub((_, response) => response.writeHead(status).end(CONFIG), env);
  await expect(bytesOf(name)).rejects.toThrow(message);
});

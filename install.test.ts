// @module-tag outside
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import {
  cpSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readFileSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { promisify } from "node:util";
import { afterAll, beforeAll, beforeEach, expect, onTestFinished, test } from "vitest";
import { modelsAt, startFakeEngine } from "./testing/engines/fake-engine.ts";
import { sharedEngine } from "./testing/engines/python-engine.ts";
import { callsTo, say, user } from "./testing/gateway.ts";
import { linksAmong } from "./testing/markdown-links.ts";
import { HEAVY, missing } from "./testing/prerequisites.ts";
import { scratchFolder } from "./testing/scratch.ts";

const TINY = { m: { engine: "embedded", source: "tiny", threads: 1 } };
const INSTALL = ["install", "--no-audit", "--no-fund", "--prefer-offline"];

// `npm test` exports this checkout's settings, which someone who installs kvfence does not have.
const ENV = {
  ...Object.fromEntries(
    Object.entries(process.env).filter(
      ([name]) => !/^npm_(package_|lifecycle_|config_(local_prefix|allow_scripts))/.test(name),
    ),
  ),
  ONNXRUNTIME_NODE_INSTALL: "skip",
};

async function run(cwd, program, args, env = {}) {
  return (await promisify(execFile)(program, args, { cwd, env: { ...ENV, ...env } })).stdout;
}

let folder;
let repository;
let packed;
let obstacle;

// Packing rebuilds dist/, which other tests are running, so it happens in a copy.
beforeAll(async () => {
  folder = mkdtempSync(join(tmpdir(), "kvfence-install-"));
  repository = join(folder, "repository");
  obstacle = await Promise.all([
    run(".", "git", ["rev-parse"]),
    run(folder, "npm", ["view", "zod", "version", "--fetch-retries=0", "--fetch-timeout=10000"]),
  ]).then(
    () => undefined,
    () => "installing needs a git checkout and an npm registry",
  );
  if (obstacle) return;

  const files = await run(".", "git", ["ls-files", "-z", "-co", "--exclude-standard"]);
  for (const file of files.split("\0").filter(existsSync)) cpSync(file, join(repository, file));
  const git = (...args) =>
    run(repository, "git", ["-c", "user.name=test", "-c", "user.email=test@example.com", ...args]);
  await git("init");
  await git("add", ".");
  await git("commit", "--no-gpg-sign", "--message", "The working tree");

  symlinkSync(resolve("node_modules"), join(repository, "node_modules"));
  mkdirSync(join(repository, "dist"));
  writeFileSync(join(repository, "dist/stale.js"), "");
  const report = await run(repository, "npm", ["pack", "--json", "--foreground-scripts=false"]);
  [packed] = Object.values(JSON.parse(report));
});

beforeEach((context) => {
  if (obstacle) missing(context, obstacle);
});

afterAll(() => rmSync(folder, { recursive: true, force: true }));

async function install(args, env) {
  const project = scratchFolder({ "package.json": "{}" });
  await run(project, "npm", [...INSTALL, ...args], env);
  return project;
}

const COMMAND = "node_modules/.bin/kvfence";

/** Starts the installed gateway. Resolves when it is ready, or throws what it printed. */
async function serveIn(project, args) {
  const child = spawn(join(project, COMMAND), args, { cwd: project, env: ENV });
  const closed = once(child, "close");
  let output = "";
  const ready = new Promise((done) => {
    for (const stream of [child.stdout, child.stderr]) {
      stream.on("data", (text) => {
        output += text;
        if (output.includes("Ready.")) done(true);
      });
    }
  });
  onTestFinished(() => void child.kill("SIGKILL"));
  if ((await Promise.race([ready, closed])) !== true) throw new Error(output);

  const [, url] = /listening on (\S+)/.exec(output);
  return { url, child, closed };
}

/** Gives the installed gateway's first answer. */
async function answerFrom(project, models, fields) {
  const config = { listen: "127.0.0.1:0", models, keys: [user("alice")] };
  writeFileSync(join(project, "kvfence.json"), JSON.stringify(config));
  const { url, child, closed } = await serveIn(project, ["serve", "--config", "kvfence.json"]);
  const { body } = await callsTo({ url }).chat("alice", say("Hello"), fields);
  child.kill();
  await closed;
  return body;
}

test("the package holds the built program, its data files and the manual", () => {
  const paths = packed.files.map(({ path }) => path);
  const inBulk =
    /^(dist\/.*\.js|(docs|examples|deploy\/helm\/kvfence)\/.*|(bench|workers)\/.*\.py)$/;
  expect(paths.filter((path) => !inBulk.test(path)).sort()).toEqual([
    "CHANGELOG.md",
    "LICENSE",
    "README.md",
    "SECURITY.md",
    "deploy/monitoring/alerts.yaml",
    "deploy/monitoring/dashboard.json",
    "kvfence.schema.json",
    "package.json",
    "proto/worker/worker.proto",
    "workers/cache-rules/kvfence_cache/py.typed",
    "workers/sglang-plugin/kvfence_sglang/py.typed",
    "workers/sglang-plugin/pyproject.toml",
    "workers/vllm-plugin/kvfence_vllm/py.typed",
    "workers/vllm-plugin/pyproject.toml",
  ]);
  expect(paths).toContain("workers/vllm-plugin/kvfence_vllm/scheduler.py");
  expect(paths).toContain("deploy/helm/kvfence/templates/_helpers.tpl");
  expect(paths).toContain("examples/tool-dispatch/trial.yaml");
  expect(
    paths.filter((path) => /\.test\.|testing\/|fixtures\/|stale|config\/print-/.test(path)),
  ).toEqual([]);
});

test("every relative link in the package's Markdown leads to something in the package", () => {
  const links = linksAmong(
    repository,
    packed.files.map(({ path }) => path),
  );
  expect(links.length).toBeGreaterThan(100);
  expect(links.filter(({ isBroken }) => isBroken)).toEqual([]);
});

test("the tarball fronts an engine without ONNX Runtime, and serves tiny once that is added", async () => {
  const project = await install(["--omit=optional", join(repository, packed.filename)]);
  expect(existsSync(join(project, "node_modules/onnxruntime-node"))).toBe(false);

  const engine = await startFakeEngine();
  const relayed = await answerFrom(project, modelsAt("vllm", [engine.url]));
  expect(relayed.choices[0].message.content).not.toBe("");

  await expect(answerFrom(project, TINY)).rejects.toThrow(
    "ONNXRUNTIME_NODE_INSTALL=skip npm install --include=optional",
  );
  await run(project, "npm", [...INSTALL, "--include=optional"]);
  expect((await answerFrom(project, TINY)).usage.completion_tokens).toBe(1);
});

test("a git URL builds, installs and serves tiny, with structured output", async () => {
  const project = await install([`git+${pathToFileURL(repository)}`]);
  const json_schema = { name: "answer", schema: { enum: ["yes"] } };
  const reply = await answerFrom(project, TINY, {
    max_tokens: 32,
    response_format: { type: "json_schema", json_schema },
  });
  expect(JSON.parse(reply.choices[0].message.content)).toBe("yes");
});

test(
  "three commands lead from a real vLLM to the page of before and after",
  HEAVY,
  async (context) => {
    const project = await install(["--omit=optional", join(repository, packed.filename)]);
    const vllm = sharedEngine("vllm");
    onTestFinished(() => vllm.stop());
    const { urls, apiKey } = await vllm.entry(context);

    const env = { KVFENCE_ENGINE_KEY: apiKey };
    const printed = await run(project, COMMAND, ["init", "--url", urls[0]], env);
    const [serve, audit] = printed.match(/(?<=npx kvfence ).*/g).map((line) => line.split(" "));
    const { url } = await serveIn(project, serve);

    const key = readFileSync(join(project, "client-key.txt"), "utf8").trim();
    const fields = { top_k: 20 };
    const headers = { authorization: `Bearer ${key}` };
    expect((await callsTo({ url }).chat("", say("Hello"), fields, headers)).prompt).toBeGreaterThan(
      0,
    );

    // So few trials settle only a wide margin. They show the path, and are no evidence for a user.
    const few = "--samples 30 --margin 0.45 --alpha 1e-5 --prompt-tokens 64 --output-tokens 1";
    await run(project, COMMAND, [...audit, ...few.split(" "), "--out", "audit"]);
    const read = (name) => readFileSync(join(project, "audit", name), "utf8");
    expect(JSON.parse(read("audit.json"))).toMatchObject({
      verdict: "bounded",
      before: { verdict: "leak" },
    });
    expect(read("audit.html")).toContain("P1: no reuse across domains");
  },
);

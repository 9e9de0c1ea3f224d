import { execFileSync, spawnSync } from "node:child_process";
import { join } from "node:path";
import OpenAI from "openai";
import { expect, test } from "vitest";
import { packageFile } from "./proto/support/package-files.ts";
import { runCli, runCliProcess, startCli } from "./testing/cli.ts";
import { freePort } from "./testing/http-server.ts";
import { needProgram, needRealModel, OUTSIDE } from "./testing/prerequisites.ts";
import { scratchFolder } from "./testing/scratch.ts";
import { SLOW } from "./testing/slow.ts";

const SERVE = ["serve", "--listen", "127.0.0.1:0"];

test(
  "the demo's printed lines show a miss, a hit and a neighbour's miss",
  OUTSIDE,
  async (context) => {
    needProgram(context, "curl");
    const gateway = startCli([...SERVE, "--source", "tiny"]);
    const [script] = await gateway.waitFor(/ALICE=.*\$BOB.*?\n/s);
    expect(gateway.output.stdout).toContain("its words mean nothing");
    const replies = execFileSync("sh", ["-c", script], { encoding: "utf8" }).trim().split("\n");
    const cached = replies.map(
      (reply) => JSON.parse(reply).usage.prompt_tokens_details.cached_tokens,
    );
    expect(cached).toEqual([0, 192, 0]);

    gateway.child.kill("SIGINT");
    expect((await gateway.result).status).toBe(0);
  },
);

test("the default model gives the official client a sensible answer", OUTSIDE, async (context) => {
  await needRealModel(context);
  const [, url, apiKey] = await startCli(SERVE).waitFor(/on (http\S+).*ALICE=(\S+)\n/s);
  const { completions } = new OpenAI({ baseURL: `${url}/v1`, apiKey }).chat;
  const messages = [{ role: "user", content: "What is the capital of France?" }];
  const request = { model: "smol", messages, temperature: 0 };
  for (const reply of [
    await completions.create(request),
    await completions.stream(request).finalChatCompletion(),
  ]) {
    expect(reply.choices[0]).toMatchObject({
      message: { content: expect.stringContaining("Paris") },
      finish_reason: "stop",
    });
  }
});

test("with no hub, the demo says how to start on tiny", SLOW, async () => {
  const env = {
    HF_ENDPOINT: `http://127.0.0.1:${await freePort()}`,
    KVFENCE_CACHE: scratchFolder(),
    HF_HOME: scratchFolder(),
  };
  const { status, stderr } = await runCliProcess(SERVE, env);
  expect(status).toBe(1);
  expect(stderr).toMatch(/the hub cannot be reached.*kvfence serve --source tiny/s);
});

test("the line from `keys new` admits its key", async () => {
  const { stdout } = await runCli(["keys", "new", "--tenant", 'a: "b"', "--user", "007"]);
  const [, apiKey, line] = /(kvf_\S+).*\n( {2}- .*)/s.exec(stdout);
  const folder = scratchFolder({
    "c.yaml": `models: { m: { engine: embedded, source: tiny } }\nkeys:\n${line}`,
  });
  const [, url] = await startCli([...SERVE, "--config", join(folder, "c.yaml")]).waitFor(
    /on (http\S+).*Ready/s,
  );
  const reply = await new OpenAI({ baseURL: `${url}/v1`, apiKey }).completions.create({
    model: "m",
    prompt: "a",
  });
  expect(reply.usage.completion_tokens).toBe(16);
});

test.each([
  [["serve", "--config", "no-such.yaml"], "no-such.yaml: no such file"],
  [["serve", "--config", "package.json"], "package.json:2: name: unknown key"],
  [["serve", "--listen", "nowhere"], "Expected host:port"],
  [["serve", "--source", "./no-such"], "--source: expected a folder"],
  [["worker", "--source", "tiny"], "KVFENCE_WORKER_TOKEN"],
  [["bench", "worker", "--rounds", "0"], "Expected a whole number"],
  [["plan", "--prefill-tps", "1e-320"], "Too small to compute with"],
  [["plan", "--stream-tps", "1e-305"], "Too small to compute with"],
  [["frobnicate"], "unknown command"],
])("%j exits 2", async (args, message) => {
  expect(await runCli(args)).toMatchObject({ status: 2, stderr: expect.stringContaining(message) });
});

const PLAN = "plan --sessions 9 --context-tokens 64 --public-tokens 32";

/** Runs a line of bash in a new folder. The limit on memory stops a read that has no bound. */
function runInShell(line) {
  const script = `ulimit -d 2000000; kvfence() { exec "$NODE" "$CLI" "$@"; }; ${line}`;
  const env = { PATH: process.env.PATH, NODE: process.execPath, CLI: packageFile("#cli") };
  const options = { env, cwd: scratchFolder(), encoding: "utf8", timeout: 60_000 };
  return spawnSync("bash", ["--norc", "-c", script], { ...options, killSignal: "SIGKILL" });
}

const benchResult = (prefillTps) =>
  `echo '{"schemaVersion":1,"worker":{"prefillTps":${prefillTps},"decodeTps":1}}'`;

test.each([
  ["kvfence serve --config /dev/zero", "/dev/zero: larger than"],
  ["kvfence doctor --config <(yes)", "larger than"],
  [`kvfence ${PLAN} --model-config /dev/urandom`, "/dev/urandom: larger than"],
  ["mkfifo pipe; kvfence serve --config pipe", "pipe: nothing writes to this pipe"],
  [`kvfence ${PLAN} --bench-result <(${benchResult("1e-320")})`, "expected the JSON of"],
])("`%s` exits 2", SLOW, (line, message) => {
  expect(runInShell(line)).toMatchObject({ status: 2, stderr: expect.stringContaining(message) });
});

test.each([
  `kvfence ${PLAN} --bench-result <(sleep 1; ${benchResult(5)})`,
  `mkfifo pipe; (sleep 1; ${benchResult(5)}) > pipe & kvfence ${PLAN} --bench-result pipe`,
])("`%s` reads its pipe", SLOW, (line) => {
  expect(runInShell(line)).toMatchObject({ status: 0, stderr: "" });
});

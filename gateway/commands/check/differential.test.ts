// What `check --requests` foretells, beside what a real gateway then answers and sends to its engines.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { runCli } from "../../../testing/cli.ts";
import { startFakeEngine } from "../../../testing/engines/fake-engine.ts";
import { sharedEngine, THIN } from "../../../testing/engines/python-engine.ts";
import { startRankProxy } from "../../../testing/engines/rank-proxy.ts";
import { gatewayForTest } from "../../../testing/gateway.ts";
import { HEAVY } from "../../../testing/prerequisites.ts";
import { scratchFolder } from "../../../testing/scratch.ts";
import { SLOW } from "../../../testing/slow.ts";
import { variedConfig, variedLog } from "../../../testing/varied-log.ts";

const AT_A_TIME = 4;
const MARKER = /\[ref [\w-]{22}\]/;

async function foretell(config, log) {
  const folder = scratchFolder({
    "kvfence.yaml": JSON.stringify(config),
    "log.jsonl": log.map(({ row }) => JSON.stringify(row)).join("\n"),
  });
  const [file, requests] = [join(folder, "kvfence.yaml"), join(folder, "log.jsonl")];
  const run = await runCli(["check", "-c", file, "--requests", requests, "--out", folder]);
  expect(run.status, run.stderr).toBe(1);
  const lines = readFileSync(join(folder, "requests.jsonl"), "utf8");
  expect(run.stdout + lines).not.toMatch(/zz\d+zz|Secret/);
  const findings = log.map(() => []);
  for (const line of lines.trim().split("\n").map(JSON.parse)) {
    findings[line.at.split(":").at(-1) - 1] = line.findings;
  }
  return findings;
}

async function observe(gateway, { cue, key, row }, received) {
  const headers = key === "front" ? { "x-team": row.tenant, "x-user": row.user ?? "" } : {};
  const response = await gateway.post(key, row.request, { path: row.url, headers });
  const text = await response.text();
  const header = (name) => response.headers.get(`kvfence-${name}`) ?? undefined;
  // A reader's answer is checked only after its request has been served.
  if (!response.ok && response.status !== 422) return { refusal: response.status, text };

  const cues = new RegExp(`${cue}|${Buffer.from(cue).join()}`);
  const sent = received().findLast((body) => cues.test(JSON.stringify(body)));
  const { max_tokens, max_output_tokens, tools = [] } = row.request;
  const changes = sent && {
    output_capped: (sent.max_tokens ?? Infinity) < (max_tokens ?? max_output_tokens ?? Infinity),
    batch: header("priority") === "batch",
    uncached: header("scope") === "request",
    rearranged: tools.length === 2 && sent.tools[0].function.name !== tools[0].function.name,
    grammar_tag:
      JSON.stringify(sent.response_format?.json_schema.schema) !==
      JSON.stringify(row.request.response_format?.json_schema.schema),
    marker: MARKER.test(JSON.stringify(sent.messages ?? "")),
  };
  return {
    dropped: header("ignored-fields")?.split(", ").sort() ?? [],
    changes: Object.keys(changes ?? {})
      .filter((code) => changes[code])
      .sort(),
    prompt: sent && header("public-prompt"),
  };
}

/** The same shape. Where a finding says that the engine decides, what it decided is taken as foretold. */
function expectedOf(findings, seen) {
  const ofKind = (kind) => findings.filter((finding) => finding.kind === kind);
  const depends = (code) => ofKind("depends").some((finding) => finding.code === code);
  const [refusal] = ofKind("refused");
  if (refusal) return { refusal: refusal.status, text: expect.any(String) };
  const isEnginesRefusal = ["grammar", "images", "token_ids"].some(depends) && seen.refusal === 400;
  if (isEnginesRefusal || (depends("stored_turn") && seen.refusal)) return seen;
  const [dropped, changes] = [[], []];
  for (const { code, subject } of ofKind("changed")) {
    if (code === "dropped") dropped.push(subject);
    else changes.push(code);
  }
  if (depends("marker") && seen.changes?.includes("marker")) changes.push("marker");
  if (depends("images") && seen.dropped?.includes("images")) dropped.push("images");
  const prompt = ofKind("shared").find(({ code }) => code === "public_prompt")?.subject;
  return { dropped: dropped.sort(), changes: changes.sort(), prompt };
}

async function compare(config, received) {
  const log = variedLog(1000, Object.keys(config.models));
  const foretold = await foretell(config, log);
  const gateway = await gatewayForTest(config);
  const seen = [];
  const pending = log.entries();
  const replay = async () => {
    for (const [index, each] of pending) seen[index] = await observe(gateway, each, received);
  };
  await Promise.all(Array.from({ length: AT_A_TIME }, replay));

  for (const [index, { row }] of log.entries()) {
    const about = JSON.stringify([foretold[index], row]).slice(0, 1200);
    expect.soft(seen[index], about).toEqual(expectedOf(foretold[index], seen[index]));
  }
  const messagesOf = (kind) =>
    new Set(foretold.flat().flatMap((each) => (each.kind === kind ? each.message : [])));
  expect(messagesOf("refused").size).toBeGreaterThan(20);
  expect(messagesOf("changed").size).toBeGreaterThan(10);
  const isUntouched = ({ dropped, changes }) => dropped?.length === 0 && changes.length === 0;
  expect(seen.filter(isUntouched).length).toBeGreaterThan(50);
}

test("it names exactly the requests that a gateway refuses or changes", SLOW, async () => {
  // Doubles, since the three real engines would take minutes to start.
  const engines = {};
  const entries = {};
  for (const engine of ["vllm", "sglang", "llamacpp"]) {
    engines[engine] = await startFakeEngine();
    entries[engine] = { engine, urls: [engines[engine].url], upstreamModel: "m", verify: false };
  }
  const { vllm, ...others } = entries;
  const received = () =>
    Object.values(engines).flatMap(({ requests }) => requests.slice(-40).map(({ body }) => body));
  await compare(variedConfig(vllm, others), received);
});

const REAL = {
  stock: sharedEngine("vllm", [], THIN),
  plugin: sharedEngine("vllm", ["--plugin"], THIN),
};

test.for(Object.keys(REAL))(
  "so it does on real vLLM: %s",
  { ...HEAVY, timeout: 600_000 },
  async (kind, context) => {
    onTestFinished(() => REAL[kind].stop());
    const entry = await REAL[kind].entry(context);
    const relay = await startRankProxy(entry.urls[0], 0);
    const received = () =>
      relay.calls.filter(({ path }) => path.endsWith("/completions")).map(({ body }) => body);
    await compare(variedConfig({ ...entry, urls: [relay.url] }), received);
  },
);

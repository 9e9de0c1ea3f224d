// @module-tag slow
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { Command } from "commander";
import { expect, test, vi } from "vitest";
import { seededRandom } from "../../proto/support/seeded-random.ts";
import { needData, OUTSIDE } from "../../testing/prerequisites.ts";
import { scratchFolder } from "../../testing/scratch.ts";
import { addPlan } from "./flags.ts";
import { jsonLines } from "./logs/testing/sample-logs.ts";

const MACHINE =
  "--kv-bytes-per-token 131072 --gpu-memory-gib 80 --weights-gib 16 --prefill-tps 2000 --decode-tps 5000";
const DESCRIBED =
  "--sessions 100000 --context-tokens 5000 --public-tokens 3500 --requests-per-second 20 --prefill-tps 10000";

const byName = (rows) => Object.fromEntries(rows.map((row) => [row.name, row]));
const fileOf = (content) => join(scratchFolder({ file: content }), "file");
const textOf = (name, tokens) => "".padEnd(4 * tokens, `${name} `);

/** What the command prints. It runs in this process, which is much the quicker. */
async function run(flags, ...more) {
  const log = vi.spyOn(console, "log").mockImplementation(() => {});
  vi.spyOn(console, "error").mockImplementation(() => {});
  const program = new Command().exitOverride();
  addPlan(program);
  await program.parseAsync(["plan", ...flags.split(" ").filter(Boolean), ...more], {
    from: "user",
  });
  return { stdout: log.mock.lastCall[0] };
}

async function planOf(...args) {
  const plan = JSON.parse((await run(...args, "--json")).stdout);
  return { ...plan, named: byName(plan.designs), priced: byName(plan.choices) };
}

/** One question from each of many users, under their tenant's system prompt of 2,000 tokens. */
function tenantsLog(tenantCount, preambleTokens = 0) {
  const random = seededRandom(1);
  const rows = Array.from({ length: 1200 }, (_, index) => {
    const tenant = `tenant${Math.floor(tenantCount * random())}`;
    const system = textOf("everyone", preambleTokens) + textOf(tenant, 2000 - preambleTokens);
    return {
      timestamp: 1741000000 + index,
      tenant,
      user: `user${index}`,
      messages: [
        { role: "system", content: system },
        { role: "user", content: textOf(index, 100) },
      ],
      usage: { prompt_tokens: 2115, completion_tokens: 50 },
    };
  });
  return fileOf(jsonLines(rows));
}

test.each([0, 512])(
  "the prompts of 40 tenants are all registered, after %i tokens that they share",
  async (preambleTokens) => {
    const { openings, priced } = await planOf(`${MACHINE} --trace`, tenantsLog(40, preambleTokens));
    const registeredBy = (who) => openings.filter(({ registrant }) => registrant === who);
    expect(registeredBy("application")).toHaveLength(40);
    expect(registeredBy("operator")).toHaveLength(preambleTokens > 0 ? 1 : 0);
    expect(priced.marker.gpus).toBe(priced.shared.gpus);
  },
);

test.each([10, 40])("%i pinned prompts still hit at 100 times the rate", async (tenantCount) => {
  const flags = `${MACHINE} --prefill-tps 20000 --requests-per-second 100 --trace`;
  const { priced } = await planOf(flags, tenantsLog(tenantCount));
  for (const name of ["shared", "marker", "plugin"])
    expect(priced[name].blockHitRatio, name).toBeGreaterThan(0.89);
});

/** LiteLLM rows of 60 conversations, eight turns each. */
function conversationRows() {
  return Array.from({ length: 480 }, (_, index) => {
    const [chat, turn] = [index % 60, Math.floor(index / 60)];
    const history = Array.from({ length: 2 * turn + 1 }, (_, place) => ({
      role: place % 2 === 0 ? "user" : "assistant",
      content: textOf(`${chat}.${place}`, place % 2 === 0 ? 300 + chat : 100),
    }));
    return {
      request_id: `r${index}`,
      startTime: 1741000000 + index / 4,
      prompt_tokens: 1000 + (turn + 1) * (300 + chat) + turn * 100,
      completion_tokens: 100,
      user: `user${chat}`,
      messages: [{ role: "system", content: textOf("rules", 1000) }, ...history],
      response: { content: textOf(`${chat}.${2 * turn + 1}`, 100) },
    };
  });
}

test.each(["user", "messages"])(
  "session ids that are new on each request count as none, in a log without %s",
  async (field) => {
    const rows = conversationRows().map((row) => ({ ...row, [field]: undefined }));
    const marked = fileOf(jsonLines(rows.map((row) => ({ ...row, session_id: row.request_id }))));
    const plain = await planOf("--trace", fileOf(jsonLines(rows)));
    expect((await planOf("--trace", marked)).designs).toEqual(plain.designs);
    expect(plain.named.user.blockHitRatio).toBeGreaterThan(0.7);
    expect((await run("--trace", marked)).stdout.split("\n\n")[1]).toMatch(/session id.*ignored/);
  },
);

test.each(["", "--assume-public-tokens 1000"])(
  "the range from counts alone holds the fleet that the text gives, with %j",
  async (flags) => {
    const rows = conversationRows();
    const machine = `${MACHINE} --prefill-tps 200 --peak-factor 1`;
    const whole = await planOf(`${machine} --trace`, fileOf(jsonLines(rows)));
    const counts = fileOf(jsonLines(rows.map((row) => ({ ...row, messages: undefined }))));
    const { stdout } = await run(`${machine} ${flags} --trace`, counts);
    const [low, high] = /expect (\d+) to (\d+) GPUs/.exec(stdout).slice(1).map(Number);
    expect(whole.priced[whole.recommended].gpus).toSatisfy((gpus) => low <= gpus && gpus <= high);
    expect(high).toBeLessThan(whole.named.none.gpus);
  },
);

test("a quiet log's chance bursts are not scaled up with it", async () => {
  const random = seededRandom(2);
  const rows = Array.from({ length: 3000 }, () => `${Math.floor(86_400 * random())},900,5`);
  const flags = "--time-unit s --columns time=at,input=in,output=out --requests-per-second 20";
  const trace = fileOf(["at,in,out", ...rows].join("\n"));
  expect((await planOf(`${flags} --trace`, trace)).peakRequestsPerSecond).toBeLessThan(26);
  expect((await run(`${flags} --trace`, trace)).stdout).toMatch(/1\.\d+ times the mean/);
});

test("sessions that never overlap in a log compete only as the new rate makes them", async () => {
  const rows = Array.from({ length: 200 }, (_, index) => ({
    timestamp: 1000 * (Math.floor(index / 10) * 5000 + (index % 10) * 10),
    input_length: 20 * 512,
    output_length: 10,
    session: Math.floor(index / 10),
    hash_ids: Array(20).fill(Math.floor(index / 10)),
  }));
  const trace = fileOf(jsonLines(rows));
  const hitsAt = async (rate) => {
    const flags = `${MACHINE} --prefill-tps 10000000 --requests-per-second ${rate} --peak-factor 1`;
    return (await planOf(`${flags} --trace`, trace)).priced.salt.blockHitRatio;
  };
  // The cache holds 51 prompts, and ten times the rate arrive between two turns.
  expect([await hitsAt(2), await hitsAt(8)]).toEqual([expect.closeTo(0.9), 0]);
});

test(
  "RAGPulse's folder is planned, with a peak from its busiest hour",
  OUTSIDE,
  async (context) => {
    const folder = needData(context, "ragpulse");
    const times = readFileSync(join(folder, "0_trace.jsonl"), "utf8")
      .split("\n")
      .filter((line) => line.trim())
      .map((line) => Number(JSON.parse(line).timestamp));
    const inHour = (start) => times.filter((time) => time >= start && time < start + 3600).length;
    const meanInHour = (3600 * times.length) / (Math.max(...times) - Math.min(...times));
    const hourFactor = Math.max(...times.map(inHour)) / meanInHour;

    const plan = await planOf("--requests-per-second 20 --trace", folder);
    expect(plan.named.shared.blockHitRatio).toBeCloseTo(0.3153, 2);
    expect(plan.named["session+public"].blockHitRatio).toBeCloseTo(0.3144, 2);
    expect(plan.peakRequestsPerSecond / 20).toBeCloseTo(plan.peakFactor);
    expect(Math.abs(plan.peakFactor / hourFactor - 1)).toBeLessThan(0.25);
  },
);

test("the Claude Code traces plan within 2 points of a direct count", OUTSIDE, async (context) => {
  const folder = needData(context, "claude-code-traces");
  let [hitTokens, promptTokens] = [0, 0];
  for (const name of readdirSync(folder).filter((file) => file.endsWith(".json"))) {
    const seen = new Set();
    for (const request of JSON.parse(readFileSync(join(folder, name), "utf8")).requests) {
      const firstNew = request.hash_ids.findIndex((id) => !seen.has(id));
      hitTokens += 64 * (firstNew < 0 ? request.hash_ids.length : firstNew);
      promptTokens += request.in;
      for (const id of request.hash_ids) seen.add(id);
    }
  }
  const { named, peakRequestsPerSecond } = await planOf("--trace", folder);
  await context.annotate(`${named.session.blockHitRatio} beside ${hitTokens / promptTokens}`);
  expect(Math.abs(named.session.blockHitRatio - hitTokens / promptTokens)).toBeLessThan(0.02);
  expect(peakRequestsPerSecond).toBeNull();
});

const LLAMA = { num_hidden_layers: 4, num_attention_heads: 8, hidden_size: 512 };
const configOf = (more) => fileOf(JSON.stringify({ ...LLAMA, ...more }));
const FP8 = { dynamic: false, num_bits: 8, type: "float" };

test.each([
  [{ quant_method: "modelopt", kv_cache_scheme: FP8 }, "", 8],
  [{ quant_method: "modelopt", quantization: { kv_cache_quant_algo: "NVFP4" } }, "", 4.5],
  [{ quant_method: "compressed-tensors", kv_cache_scheme: FP8 }, "", 8],
  [{ quant_method: "compressed-tensors", kv_cache_scheme: null }, "", 16],
  [{ quant_method: "modelopt", kv_cache_scheme: FP8 }, "--kv-bits 16", 16],
])("KV under %j and %j has %d bits", async (quantization_config, flags, bits) => {
  const plan = await planOf(
    `${DESCRIBED} ${flags} --model-config`,
    configOf({ quantization_config }),
  );
  expect(plan.kvBytesPerToken).toBe((4 * 2 * 512 * bits) / 8);
});

const CHUNKED = { model_type: "llama4_text", num_key_value_heads: 8, head_dim: 64 };

test("the plugin is offered only where it runs", async () => {
  const stdoutOf = async (engine, fields) =>
    (await run(`${DESCRIBED} --engine ${engine} --model-config`, configOf(fields))).stdout;
  expect(await stdoutOf("vllm", CHUNKED)).toContain("vLLM with the plugin");
  expect(await stdoutOf("sglang", CHUNKED)).toMatch(/SGLang with the plugin.*hybrid-swa-memory/s);
  const refused = await stdoutOf("llamacpp", {});
  expect(refused).not.toContain("with the plugin");
  expect(refused).toMatch(/The plugin is not offered.*only on vLLM and SGLang/);
});

test("an input is called given or a default, as it was", async () => {
  const { stdout } = await run(`${DESCRIBED} --gpu-price 2 --gpus-per-replica 1`);
  for (const input of ["A GPU's price", "Its prefill", "A replica", "Peak"])
    expect(stdout).toMatch(new RegExp(`^ *${input} .* given$`, "m"));
  expect(stdout).toMatch(/^ *Headroom .* the default$/m);
});

test("the answer and its table measure from the same fleet", async () => {
  const flags = `${DESCRIBED} --marker-tokens 900`;
  const { shared, salt, marker } = (await planOf(flags)).priced;
  expect(marker.gpus).toBeGreaterThan(shared.gpus);
  const { stdout } = await run(flags);
  expect(stdout).toContain(
    `A salt alone needs ${salt.gpus - shared.gpus} more GPUs than one shared`,
  );
  expect(stdout).toMatch(new RegExp(`^A salt alone .* \\+${salt.gpus - shared.gpus} `, "m"));
});

test.each([
  [40, 30, "enough", /Your 40 GPUs are enough, with 30 to spare/],
  [11, 0, "uncertain", /Your 11 GPUs \(10 in whole replicas\) are enough.*may need 12/],
  [4, -6, "short", /Your 4 GPUs are 6 too few/],
])("a fleet of %i GPUs has %i to spare", async (gpus, spareGpus, verdict, words) => {
  const flags = `${DESCRIBED} --gpus-per-replica 2 --fleet-gpus ${gpus}`;
  expect((await planOf(flags)).ownedFleet).toMatchObject({ gpus, spareGpus, verdict });
  expect((await run(flags)).stdout.split("\n\n")[0]).toMatch(words);
});

test("a fleet cannot be compared without a rate", async () => {
  const flags = "--sessions 9 --context-tokens 9 --public-tokens 1 --fleet-gpus 8";
  await expect(run(flags)).rejects.toThrow("--fleet-gpus needs");
});

test.each([
  ["spaces", "", " "],
  ["blank lines", "", "\n"],
  ["blank lines under a header", "TIMESTAMP,ContextTokens,GeneratedTokens\n", "\n"],
])("400 MB of gzipped %s are refused at their start", async (_, header, filler) => {
  const members = Array(400).fill(gzipSync(filler.repeat(1_000_000)));
  const trace = fileOf(Buffer.concat([gzipSync(header), ...members]));
  await expect(run("--trace", trace)).rejects.toMatchObject({
    name: "InputError",
    message: expect.stringContaining("nothing but white space"),
  });
});

import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { Command } from "commander";
import { expect, test } from "vitest";
import { scratchFolder } from "../../../testing/scratch.ts";
import { addLogOptions, LOG_OPTION_NAMES } from "./flags.ts";
import { Spool } from "./spool.ts";
import { csv, hitTokensOf, jsonLines, logAt, logOf } from "./testing/sample-logs.ts";

const columns = { time: "at", input: "in", output: "out" };
const timed = (...times) => csv(times.map((at) => ({ at, in: 10, out: 1 })));
const mooncake = (...times) =>
  jsonLines(times.map((timestamp) => ({ timestamp, input_length: 9, output_length: 1 })));

test("columns are mapped by name, by path, and into a known format", async () => {
  const rows = ["ann", "bob", "ann"].map((id, index) => ({
    at: 1741000000 + index,
    who: { id },
    text: "The same question.",
  }));
  const mapping = { time: "at", user: "who.id", messages: "text" };
  for (const content of [jsonLines(rows), csv(rows)]) {
    const log = await logOf(content, { columns: mapping });
    expect(hitTokensOf(log, "user")).toEqual([0, 0, log.requests[0].promptTokens]);
  }
  const azure = "TIMESTAMP,ContextTokens,GeneratedTokens,Org\n2024-05-10 00:00:00+00:00,5,1,shop";
  const { requests } = await logOf(azure, { columns: { tenant: "Org" } });
  expect(requests[0].identity.tenant).toBe("shop");
});

test("the flags parse to the options' names", () => {
  const command = new Command().exitOverride().configureOutput({ writeErr: () => {} });
  addLogOptions(command);
  const parse = (...args) => command.parse(args, { from: "user" }).opts();
  expect(command.options.map((option) => option.attributeName())).toEqual(LOG_OPTION_NAMES);
  expect(parse("--columns", "time=Sent at, input=in", "--columns", "user=who").columns).toEqual({
    time: "Sent at",
    input: "in",
    user: "who",
  });
  expect(() => parse("--columns", "clock=at")).toThrow("The roles are time, input");
});

test.each([
  ["gzip", gzipSync("at,in,out\n0,1200,1\n1.5,30,2")],
  ["UTF-16 and tabs", Buffer.from("\ufeffat\tin\tout\r\n0\t1200\t1\r\n1.5\t30\t2", "utf16le")],
  ["a title and semicolons", "Usage, May\n\nAT;In;Out\n0;1 200;1\n;;\n1,5;30;2\n"],
  ["a data frame's numbers", ",at,in,out\n0,0.0,1200.0,1.0\n1,1.5,3e1,2.0\n"],
  ["two files joined", 'at,in,out\n1.5,30,2\nat,in,out\n0,"1,200",1\n'],
])("a CSV with %s is read", async (_, content) => {
  expect(await logOf(content, { columns, timeUnit: "s" })).toMatchObject({
    promptTokens: 1230,
    outputTokens: 3,
    durationSeconds: 1.5,
  });
});

test.each([
  ["Unix seconds", timed(1741000000, 1741000090), { columns }],
  ["Unix milliseconds", timed(1741000000e3, 1741000090e3), { columns }],
  ["Unix nanoseconds", timed(1741000000e9, 1741000090e9), { columns }],
  ["two zones", timed("2025-03-04T10:00:00Z", "2025-03-04 15:31:30+05:30"), { columns }],
  ["no zone, as UTC", timed("2025-03-04 10:00:00+00", "2025/3/4 10:01:30"), { columns }],
  ["a column's name", "t_ms,in\n0,1\n90000,1", { columns: { time: "t_ms", input: "in" } }],
  ["Mooncake with Unix seconds", mooncake(1741000000, 1741000090), {}],
  ["Mooncake with the flag", mooncake(0, 90), { timeUnit: "s" }],
])("90 seconds are read from %s", async (_, content, options) => {
  expect((await logOf(content, options)).durationSeconds).toBeCloseTo(90);
});

test("a long trace's milliseconds are not taken for a Unix time", async () => {
  expect((await logOf(mooncake(2e9, 0))).durationSeconds).toBe(2e6);
});

test("a folder's logs are one log, however deep, rotated or gzipped", async () => {
  const folder = scratchFolder({
    "log.jsonl": mooncake(90_000),
    "log.jsonl.1": mooncake(0),
    "empty.jsonl": "",
    "README.md": "Logs",
    LICENSE: "Free",
  });
  mkdirSync(join(folder, "older"));
  writeFileSync(join(folder, "older", "log.gz"), gzipSync(mooncake(30_000)));
  expect((await logAt(folder)).requests.map(({ atMs }) => atMs)).toEqual([0, 30_000, 90_000]);
});

test("a log is not passed over for a name that starts like a licence's", async () => {
  const folder = scratchFolder({ "license-bot.jsonl": mooncake(0), "LICENSE.txt": "Free" });
  mkdirSync(join(folder, "notices"));
  writeFileSync(join(folder, "notices", "log.jsonl"), mooncake(30_000));
  expect((await logAt(folder)).requests).toHaveLength(2);
});

test.each([
  [/b: this is not a known format/, { a: mooncake(0), b: "Notes" }],
  [/b:1: .* beside a Mooncake trace/, { a: mooncake(0), b: '{"usage": {"prompt_tokens": 1}}' }],
  [/a: its .gz is beside it/, { a: mooncake(0), "a.gz": gzipSync(mooncake(0)) }],
  [/has no requests/, {}],
])("a folder is refused with %s", async (message, files) => {
  await expect(logAt(scratchFolder(files))).rejects.toThrow(message);
});

test("a line ending that two reads cut in half is one ending", async () => {
  const first = mooncake(0).padEnd(64 * 1024 - 1);
  await expect(logOf(`${first}\r\n{`)).rejects.toThrow("trace:2: not valid JSON");
});

const SECRET = "marmalade";

test.each([
  [/look like seconds.*--time-unit s/, mooncake(0, 3, 6, 20), {}],
  [/look like seconds/, mooncake(0, 250.5), {}],
  [/unit is unknown; give --time-unit/, timed(0, 90), { columns }],
  [/trace:2: at: .* year first/, timed("01/02/2025 10:00"), { columns }],
  [/trace:2: at: expected a number/, timed("1,500"), { columns }],
  [/rows 2 and 3 are over 5 years apart/, timed(1741000000, 1741000000e3), { columns }],
  [/trace:3: at: this row has no time/, timed(1, ""), { columns }],
  [/trace:2: in: expected a whole number/, "at,in,out\n0,1.200,1", { columns }],
  [/trace:2: in: expected a whole number/, `at,in,out\n0,${SECRET},1`, { columns }],
  [/trace:2: out: missing/, "at,in,out\n0,1", { columns }],
  [/trace:2: 4 cells under 3 columns/, "at,in,out\n0,1,200,1", { columns }],
  [/trace:2: not valid CSV/, `at,in,out\n0,1,"${SECRET}`, { columns }],
  [/--columns names who, which no row has/, timed(1), { columns: { ...columns, user: "who" } }],
  [/--columns names in, which the first row lacks/, "a,b\n1,2", { columns }],
  [/not a known format[\s\S]*BurstGPT[\s\S]*LiteLLM[\s\S]*--columns/, `${SECRET},b\n1,2`, {}],
  [/not a known format/, `{"${SECRET}": 1}`, {}],
  [/trace:2: not valid JSON/, `${mooncake(0)}\n{"a": ${SECRET}}`, {}],
  [/trace:1: expected one JSON object/, `[${SECRET}`, {}],
  [/trace:1: expected one JSON object/, `# ${SECRET}\n${mooncake(0)}`, {}],
  [/trace: item 2: expected a JSON object/, `[${mooncake(0)}, "${SECRET}"]`, {}],
  [/gzip data is damaged/, gzipSync(timed(1, 2)).subarray(0, 30), { columns }],
  [/has no requests/, "\n", {}],
  [/from a newer kvfence/, '{"version": 2}', {}],
  [/names no models/, mooncake(0), { model: "m" }],
  [/use --assume-public-tokens/, mooncake(0), { assumePublicBlocks: 1 }],
])("bad input is refused with %s, and is not quoted", async (message, content, options) => {
  const error = await logOf(content, options).catch((thrown) => thrown);
  expect(error).toMatchObject({ name: "InputError", message: expect.stringMatching(message) });
  expect(error.message).not.toContain(SECRET);
});

test("entries that overflow to disk come back in time order, every time", () => {
  const spool = new Spool(64);
  const entries = Array.from({ length: 41 }, (_, line) => ({ line, user: "é".repeat(line % 30) }));
  const timeOf = ({ line }) => (line * 7) % 10;
  for (const entry of entries) spool.add(timeOf(entry), entry);
  const sorted = entries.toSorted((a, b) => timeOf(a) - timeOf(b));
  const read = () => [...spool.inTimeOrder()].map(([, entry]) => entry);
  expect([read(), read()]).toEqual([sorted, sorted]);
});

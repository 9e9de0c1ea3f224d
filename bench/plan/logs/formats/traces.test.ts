import { readFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { needData, OUTSIDE } from "../../../../testing/prerequisites.ts";
import { hitTokensOf, jsonLines, logAt, logOf, sumOf } from "../testing/sample-logs.ts";

describe("Mooncake", () => {
  const request = (timestamp, hash_ids, more = {}) => ({
    timestamp,
    input_length: 512 * hash_ids.length,
    output_length: 7,
    hash_ids,
    ...more,
  });

  test("with no identities it gives two designs, and two more by assumption", async () => {
    const trace = jsonLines([request(0, [0, 1]), request(1000, [0, 2]), request(9000, [0, 1, 3])]);
    const plain = await logOf(trace);
    expect(plain).toMatchObject({
      designs: ["shared", "none"],
      promptTokens: 3584,
      outputTokens: 21,
      durationSeconds: 9,
      blockTokens: 512,
    });
    expect(hitTokensOf(plain, "shared")).toEqual([0, 512, 1024]);

    const assumed = await logOf(trace, { assumePublicBlocks: 1 });
    expect(assumed.assumedDesigns).toEqual(["user", "user+public"]);
    expect(hitTokensOf(assumed, "user")).toEqual([0, 0, 1024]);
    expect(hitTokensOf(assumed, "user+public")).toEqual([0, 512, 1024]);
  });

  test("a tenant and a user that were added are used", async () => {
    const callers = [
      { tenant: "a", user: 1 },
      { tenant: "a", user: 2 },
      { tenant: "b", user: 1 },
      { tenant: "a", user: 1 },
    ];
    const log = await logOf(jsonLines(callers.map((who, at) => request(1000 * at, [0], who))));
    expect(log).toMatchObject({
      designs: ["shared", "tenant", "user", "padded", "none"],
      assumedDesigns: [],
    });
    expect(hitTokensOf(log, "tenant")).toEqual([0, 512, 0, 512]);
    expect(hitTokensOf(log, "user")).toEqual([0, 0, 0, 512]);
  });

  test("without hash_ids it is a log of lengths", async () => {
    const log = await logOf('{"timestamp": 0, "input_length": 90, "output_length": 4}');
    expect(log).toMatchObject({ promptTokens: 90, blockTokens: 16, assumedDesigns: ["shared"] });
    expect(log.warnings.join()).toContain("Only lengths are known");
  });
});

describe("kvfence", () => {
  const fixture = readFileSync(new URL("../../fixtures/trace-v1.jsonl", import.meta.url), "utf8");

  test("it gives every design, with the public prompt that really matched", async () => {
    const log = await logOf(fixture);
    expect([log.designs.length, log.assumedDesigns, log.assumptions]).toEqual([9, [], []]);
    expect(sumOf(hitTokensOf(log, "user+public"))).toBeGreaterThan(sumOf(hitTokensOf(log, "user")));
    for (const { tokens, promptSegments, promptTokens } of log.requests)
      expect(sumOf(tokens.slice(0, promptSegments)) / promptTokens).toBeCloseTo(1, 1);
  });

  test("a prefix is shared as far as it went, and only within its audience", async () => {
    const line = (user, audience) => ({
      version: 1,
      atMs: 0,
      model: "m",
      tenant: "t",
      user,
      prefix: { audience, characters: 600 },
      promptTokens: 261,
      outputTokens: 0,
      parts: [{ kind: "turn", characters: 1024, blocks: [1, 2, 3, 4] }],
    });
    const rows = [line("ann", "app"), line("bob", "app"), line("cat", "other")];
    const log = await logOf(jsonLines(rows), { blockTokens: 1 });
    expect(hitTokensOf(log, "user+public")).toEqual([0, expect.closeTo(133, -1), 0]);
  });

  test("one of several models must be chosen", async () => {
    const mixed = fixture.replace('"model":"model"', '"model":"other"');
    await expect(logOf(mixed)).rejects.toThrow("trace:2: the trace has several models");
    expect((await logOf(mixed, { model: "other" })).requestCount).toBe(1);
    await expect(logOf(mixed, { model: "third" })).rejects.toThrow("it names other, model");
  });
});

test("Bailian's turns are linked into sessions, and its blocks hit only after an equal prefix", async () => {
  const turn = (chat_id, parent_chat_id, timestamp, hash_ids) => ({
    chat_id,
    parent_chat_id,
    timestamp,
    input_length: 16 * hash_ids.length,
    output_length: 1,
    hash_ids,
  });
  const log = await logOf(
    jsonLines([
      turn(9, 7, 61.5, [1, 2, 3, 4]),
      turn(0, -1, 0, [1, 2]),
      turn(4, -1, 2.25, [5, 2]),
      turn(7, 0, 30, [1, 2, 3]),
    ]),
  );
  expect(log).toMatchObject({ title: "a Bailian trace", durationSeconds: 61.5, blockTokens: 16 });
  expect(log.requests.map(({ identity }) => identity.session)).toEqual(["0", "4", "0", "0"]);
  expect(hitTokensOf(log, "shared")).toEqual([0, 0, 32, 48]);
});

describe("RAGPulse", () => {
  const request = (timestamp, session_id, passages_ids) => ({
    timestamp,
    input_length: 600,
    output_length: 5,
    hash_ids: { sys_prompt: [1], passages_ids, history: [], web_search: [], user_input: [4] },
    session_id,
  });
  const TRACE = jsonLines([request("90", "b", [3, 2]), request("10", "a", [2, 3])]);
  const LENGTHS = {
    "1_sys_prompt.jsonl": '{"sys_prompt_id": 1, "token_length": 437}',
    "2_passages.jsonl": jsonLines([2, 3].map((passage_id) => ({ passage_id, token_length: 70 }))),
    "3_history.jsonl": "",
    "4_user_input.jsonl": '{"user_input_id": 4, "token_length": 9}',
    "5_web_search.jsonl": "",
  };

  test("a passage in another place is not a hit", async () => {
    const log = await logOf(TRACE, {}, LENGTHS);
    expect(log).toMatchObject({ durationSeconds: 80, blockTokens: 1 });
    expect(log.requests[0].tokens).toEqual([437, 70, 70, 9]);
    expect(hitTokensOf(log, "shared")).toEqual([0, 437]);
  });

  test("a missing file or chunk is named", async () => {
    await expect(logOf(TRACE)).rejects.toThrow("needs 1_sys_prompt.jsonl in the same folder");
    await expect(logOf(TRACE, {}, { ...LENGTHS, "2_passages.jsonl": "" })).rejects.toThrow(
      /trace:1: .* chunk 3/,
    );
  });

  test("the real week gives the ratios that were worked out apart", OUTSIDE, async (context) => {
    const log = await logAt(needData(context, "ragpulse/0_trace.jsonl"), { assumePublicBlocks: 1 });
    const chunkTokens = sumOf(log.requests.flatMap(({ tokens }) => tokens));
    const ratios = ["shared", "session", "session+public"].map(
      (design) => sumOf(hitTokensOf(log, design)) / chunkTokens,
    );
    expect(ratios).toEqual([0.3153, 0.1166, 0.2261].map((ratio) => expect.closeTo(ratio, 3)));
  });
});

describe("Claude Code", () => {
  const request = (t, ...hash_ids) => ({ t, in: 64 * hash_ids.length + 9, out: 5, hash_ids });
  const session = (system_tokens, requests, more) => ({
    block_size: 64,
    hash_id_scope: "local",
    tool_tokens: 130,
    system_tokens,
    requests,
    ...more,
  });
  const turns = [request(0, 1, 2, 3, 4), request(20, 1, 2, 3, 4, 5)];

  test("equal ids in two sessions are a hit only in openings of equal length", async () => {
    const log = await logOf(jsonLines([70, 70, 80].map((tokens) => session(tokens, turns))));
    expect(hitTokensOf(log, "session")).toEqual([0, 256, 0, 256, 0, 256]);
    expect(hitTokensOf(log, "shared")).toEqual([0, 256, 192, 256, 128, 256]);
    expect([log.peakRequestsPerSecond, log.openings[0].tokens]).toEqual([undefined, 128]);
  });

  test("global ids are taken at their word", async () => {
    const sessions = [70, 80].map((tokens) => session(tokens, turns, { hash_id_scope: "global" }));
    expect(hitTokensOf(await logOf(jsonLines(sessions)), "shared")).toEqual([0, 256, 256, 320]);
  });

  test.each([0, 30])("a subagent's requests count, when their times start at %i", async (t) => {
    const agent = { t: 30, type: "subagent", requests: [request(t, 8), request(t + 5, 8, 9)] };
    const { requests } = await logOf(JSON.stringify(session(70, [...turns, agent]), null, 1));
    expect(requests.map(({ atMs }) => atMs / 1000)).toEqual([0, 20, 30, 35]);
  });

  test("a bad request is named", async () => {
    const broken = session(70, [turns[0], { ...turns[1], hash_ids: [1] }]);
    await expect(logOf(jsonLines([broken]))).rejects.toThrow("trace:1: request 2: 1 hash_ids");
  });
});

test("an Azure trace shares only what is assumed to be public", async () => {
  const trace = [
    "TIMESTAMP,ContextTokens,GeneratedTokens",
    "2023-11-16 18:00:00.2500000,900,10",
    "2023-11-16 18:00:30.0000000,50,20",
    "2023-11-16 18:02:00.7500000,700,30",
  ].join("\n");
  const plain = await logOf(trace);
  expect(plain).toMatchObject({ promptTokens: 1650, outputTokens: 60, durationSeconds: 120.5 });
  expect(plain.peakRequestsPerSecond).toBeCloseTo(2 / 60);
  expect(hitTokensOf(plain, "shared")).toEqual([0, 0, 0]);

  const assumed = await logOf(trace, { assumePublicTokens: 400 });
  expect(assumed.assumedDesigns).toEqual(["shared", "user", "user+public"]);
  expect(hitTokensOf(assumed, "user")).toEqual([0, 0, 0]);
  expect(hitTokensOf(assumed, "user+public")).toEqual([0, 0, 400]);
});

test("in BurstGPT a growing session repeats itself, and failures are left out", async () => {
  const trace = [
    "Timestamp,Session ID,Elapsed time,Model,Request tokens,Response tokens,Total tokens,Log Type",
    "5.0,s,2,GPT-4,100,50,150,Conversation log",
    "6.0,,0,GPT-4,0,0,0,API log",
    "20.0,s,2,GPT-4,170,500,670,Conversation log",
    "30.0,s,2,GPT-4,200,10,210,Conversation log",
    "40.0,s,2,GPT-4,80,10,90,Conversation log",
    "45.0,,1,ChatGPT,300,10,310,API log",
  ].join("\n");
  const log = await logOf(trace);
  expect(log.durationSeconds).toBe(40);
  expect(hitTokensOf(log, "session")).toEqual([0, 150, 170, 0, 0]);
  expect(log.assumptions.join()).toContain("Left out: 1 request that failed");
  expect(log.warnings.join()).toContain("(GPT-4, ChatGPT)");
  expect((await logOf(trace, { model: "ChatGPT" })).promptTokens).toBe(300);
});

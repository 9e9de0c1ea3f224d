import { describe, expect, test } from "vitest";
import { SLOW } from "../../../../testing/slow.ts";
import { csv, hitTokensOf, jsonLines, logOf, sumOf } from "../testing/sample-logs.ts";

const SYSTEM = "Answer questions about the marmalade stock. ".repeat(24).slice(0, 1024);
const system = (content = SYSTEM) => ({ role: "system", content });
const user = (content) => ({ role: "user", content });
const promptOf = ({ tokens, promptSegments }) => sumOf(tokens.slice(0, promptSegments));

describe("LiteLLM", () => {
  const row = (minute, more = {}) => ({
    request_id: `r${minute}`,
    call_type: "acompletion",
    api_key: "key",
    prompt_tokens: 275,
    completion_tokens: 20,
    startTime: `2025-03-04 10:0${minute}:00.12`,
    model: "llama",
    user: "ann",
    team_id: "shop",
    end_user: "",
    cache_hit: "None",
    status: "success",
    messages: {},
    proxy_server_request: {},
    ...more,
  });
  const sending = (...messages) => ({ proxy_server_request: { model: "llama", messages } });
  const ROWS = [
    row(3, { user: "", ...sending(system(), user("Lime?")) }),
    row(2, { end_user: "guest", ...sending(system(), user("Lemon")) }),
    row(1, sending(system(), user("Pear?"))),
  ];

  test.each([
    ["JSON Lines", jsonLines(ROWS)],
    ["an array", JSON.stringify(ROWS, null, 2)],
    ["a page", JSON.stringify({ data: ROWS, total: 3 })],
    ["CSV", csv(ROWS)],
  ])("%s, newest first, gives identities and the common opening", async (_, content) => {
    const log = await logOf(content);
    expect(log).toMatchObject({
      title: "a LiteLLM spend log",
      promptTokens: 825,
      durationSeconds: 120,
      openings: [{ requests: 3, users: 3, savedTokens: 512 }],
    });
    expect(log.requests.map(({ identity }) => [identity.tenant, identity.user])).toEqual([
      ["shop", "ann"],
      ["shop", "ann\nguest"],
      ["shop", "key"],
    ]);
    expect(JSON.stringify(log)).not.toMatch(/marmalade|Lemon/);
  });

  test("what no engine generated is left out, and counted", async () => {
    const others = [{ status: "failure" }, { call_type: "aembedding" }, { cache_hit: "True" }];
    const log = await logOf(csv([row(0), ...others.map((more) => row(1, more))]));
    expect(log.requestCount).toBe(1);
    expect(log.assumptions.filter((text) => text.startsWith("Left out: 1 "))).toHaveLength(3);
  });

  test("redacted messages are not mistaken for equal ones", async () => {
    const rows = [0, 1].map((minute) => row(minute, { messages: [user("redacted-by-litellm")] }));
    expect(hitTokensOf(await logOf(jsonLines(rows)), "shared")).toEqual([0, 0]);
  });

  test.each([
    "Start... (litellm_truncated skipped 8000 chars) ...end",
    "Start... (litellm_truncated skipped 8000 chars. A note (with brackets).) ...end",
    "Start... (truncated 8000 chars)",
  ])("a shortened message has its true length: %s", async (text) => {
    const rows = ["ann", "bob"].map((name) =>
      row(0, {
        user: name,
        prompt_tokens: 4015,
        ...sending(system(text), user(name.repeat(2667))),
      }),
    );
    const log = await logOf(jsonLines(rows));
    expect(log.openings[0].tokens / 4015).toBeCloseTo(0.5, 1);
    expect(log.assumptions.join()).toContain("shortened messages in 2 requests");
  });
});

describe("OpenAI and Anthropic", () => {
  const call = { type: "function", function: { name: "count", arguments: '{"jar":1}' } };
  const toolUse = { type: "tool_use", name: "count", input: { jar: 1 } };
  const functionCall = { type: "function_call", name: "count", arguments: '{"jar":1}' };
  const marked = [{ type: "text", text: "Pear?", cache_control: { type: "ephemeral" } }];

  test.each([
    [
      "Chat Completions",
      { messages: [system(), user("Pear?")], user: "ann" },
      { choices: [{ message: { role: "assistant", content: null, tool_calls: [call] } }] },
      {
        messages: [
          system(),
          user("Pear?"),
          { role: "assistant", tool_calls: [call] },
          { role: "tool", content: "4" },
        ],
      },
    ],
    [
      "Responses",
      { instructions: SYSTEM, input: "Pear?", safety_identifier: "ann" },
      { output: [{ type: "reasoning", summary: [] }, functionCall] },
      { input: [user("Pear?"), functionCall, { type: "function_call_output", output: "4" }] },
    ],
    [
      "Messages",
      { system: SYSTEM, messages: [user(marked)], metadata: { user_id: "ann" } },
      { content: [{ type: "thinking", thinking: "Hm." }, toolUse] },
      {
        messages: [
          user("Pear?"),
          { role: "assistant", content: [toolUse] },
          user([{ type: "tool_result", content: "4" }]),
        ],
      },
    ],
  ])("in %s a later turn hits the prompt and the reply", async (_, request, response, later) => {
    const log = await logOf(
      jsonLines([
        { timestamp: 1741000000, request: { model: "m", ...request }, response },
        { timestamp: 1741000030, request: { model: "m", ...request, ...later } },
      ]),
    );
    const [first, second] = log.requests;
    expect([first.identity.user, first.outputTokens, log.durationSeconds]).toEqual(["ann", 2, 30]);
    expect(hitTokensOf(log, "user")).toEqual([0, sumOf(first.tokens)]);
    expect(second.promptTokens).toBe(promptOf(second));
    expect(log.assumptions.join()).toContain("assumed to be 4 characters");
  });

  test("cached tokens are counted once, though only Anthropic lists them apart", async () => {
    const usages = [
      { prompt_tokens: 900, completion_tokens: 1, prompt_tokens_details: { cached_tokens: 800 } },
      { input_tokens: 900, output_tokens: 1, input_tokens_details: { cached_tokens: 800 } },
      {
        input_tokens: 40,
        cache_read_input_tokens: 800,
        cache_creation_input_tokens: 60,
        output_tokens: 1,
      },
    ];
    const rows = usages.map((usage, index) => ({ created: 1741000000 + index, usage }));
    const log = await logOf(jsonLines([...rows, { created: 1741000009, error: { code: "busy" } }]));
    expect(log.requests.map(({ promptTokens }) => promptTokens)).toEqual([900, 900, 900]);
  });

  test("a usage of zeros gives way to the text, or is left out", async () => {
    const usage = { prompt_tokens: 0, completion_tokens: 0 };
    const log = await logOf(jsonLines([{ messages: [system()], usage }, { usage }]));
    expect(log.requests.map(({ promptTokens }) => promptTokens)).toEqual([266]);
    expect(log.assumptions).toContain("Left out: 1 request with no prompt tokens.");
  });

  test("a log may open with a failure, and an empty error is none", async () => {
    const served = [false, "False", {}, null].map((error) => ({ error, messages: [system()] }));
    const log = await logOf(jsonLines([{ error: { code: "busy" } }, ...served]));
    expect(log.requestCount).toBe(4);
    expect(log.assumptions).toContain("Left out: 1 request that failed.");
  });

  test("a batch file has no times or users, and the plan is told so", async () => {
    const rows = ["Pear?", "Lime?"].map((text) => ({
      url: "/v1/chat/completions",
      body: { model: "m", messages: [system(), user(text)] },
    }));
    const log = await logOf(jsonLines(rows));
    expect(log.peakRequestsPerSecond).toBeUndefined();
    expect(hitTokensOf(log, "user")).toEqual([0, 0]);
    expect(log.assumptions.join()).toMatch(/has no times.*names no users.*No output count/);
  });
});

describe("common openings", () => {
  const request = (name, text) => ({ user: name, messages: [system(text), user(`I am ${name}`)] });

  test("each ends where its text starts to vary, and saves what the replay gains", async () => {
    const other = "Translate into Welsh. ".repeat(24).slice(0, 512);
    const rows = [
      request("dan", "Used by one person. ".repeat(99)),
      ...["ann", "bob", "cat"].map((name) => request(name, `${SYSTEM}This is ${name}.`)),
      request("ann", `${SYSTEM}It is Monday.`),
      ...["eve", "fay"].map((name) => request(name, other)),
    ];
    const log = await logOf(jsonLines(rows), { blockTokens: 1 });
    expect(log.openings).toMatchObject([
      { line: 2, tokens: 261, requests: 4, users: 3, savedTokens: 522 },
      { line: 6, tokens: 133, requests: 2, users: 2, savedTokens: 133 },
    ]);
    const gained = sumOf(hitTokensOf(log, "user+public")) - sumOf(hitTokensOf(log, "user"));
    // The two also have the template's first five tokens in common.
    expect(gained).toBe(522 + 133 + 5);
  });

  test("a handbook in the first turn builds on the system text, and one tenant can register it", async () => {
    const handbook = "Returns take thirty days. ".repeat(40).slice(0, 1024);
    const asking = (tenant, text) => (name) => ({
      tenant,
      user: name,
      messages: [system(SYSTEM), user(`${text}I am ${name}`)],
    });
    const rows = [
      ...["ann", "bob", "cat", "dan", "eve"].map(asking("acme", handbook)),
      ...["fay", "gil"].map(asking("globex", "A contract that two users pasted. ".repeat(40))),
    ];
    const log = await logOf(jsonLines(rows), { blockTokens: 1 });
    expect(log.openings).toMatchObject([
      { users: 7, pinnedTokens: 261, savedTokens: 6 * 261, registrant: "operator" },
      { users: 5, tokens: 522, pinnedTokens: 261, savedTokens: 4 * 261, registrant: "application" },
    ]);
    const gained = sumOf(hitTokensOf(log, "user+public")) - sumOf(hitTokensOf(log, "user"));
    expect(gained).toBe(10 * 261);
  });

  test("tools are registered with the prompt that they follow", async () => {
    const tools = [{ name: "count", description: "jar ".repeat(500) }];
    const rows = ["ann", "bob"].map((name) => ({ ...request(name, SYSTEM), tools }));
    expect((await logOf(jsonLines(rows))).openings[0].tokens).toBeGreaterThan(761);
  });

  test("one is still counted exactly among more rare texts than are remembered", SLOW, async () => {
    const rows = Array.from({ length: 1200 }, (_, index) =>
      request(`user ${index % 50}`, SYSTEM + String(index).padEnd(100 * 256, ".")),
    );
    const log = await logOf(jsonLines(rows));
    expect(log.openings).toMatchObject([{ tokens: 261, requests: 1200, users: 50 }]);
  });
});

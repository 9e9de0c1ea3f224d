import { readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { sha256Hex } from "../../../proto/support/bearer-token.ts";
import { runCli } from "../../../testing/cli.ts";
import { keyOf, say, user } from "../../../testing/gateway.ts";
import { serveHttp } from "../../../testing/http-server.ts";
import { scratchFolder } from "../../../testing/scratch.ts";

const MODELS = { m: { engine: "vllm", urls: ["http://127.0.0.1:1"] } };
const chat = (fields) => ({ model: "m", messages: say("Hello"), ...fields });
const from = (tenant, user, fields) => ({ tenant, user, request: chat(fields) });

async function run(config, rows, ...flags) {
  const folder = scratchFolder({
    "kvfence.yaml": JSON.stringify({ models: MODELS, keys: [user("ann")], ...config }),
    log: typeof rows === "string" ? rows : rows.map((row) => JSON.stringify(row)).join("\n"),
  });
  const files = ["-c", join(folder, "kvfence.yaml"), "--requests", join(folder, "log")];
  return { folder, ...(await runCli(["check", ...files, ...flags])) };
}

/** Each finding as `tenant kind code subject settings: lines`. */
async function findingsOf(config, rows, ...flags) {
  const { log, mistakes } = JSON.parse((await run(config, rows, "--json", ...flags)).stdout);
  expect(mistakes).toEqual([]);
  return log.tenants.flatMap(({ tenant, findings }) =>
    findings.map(({ kind, code, subject, settings, examples }) => {
      const words = [tenant ?? "-", kind, code, subject, ...settings].filter(Boolean);
      return `${words.join(" ")}: ${examples.map((at) => at.split(":").at(-1))}`;
    }),
  );
}

test("it names the setting behind each refusal and change", async () => {
  const config = {
    limits: { maxMessages: 2 },
    policies: { default: { maxOutputTokens: 9, ignoreFields: ["min_p"] } },
  };
  const fields = [{ top_k: 5 }, { min_p: 0.1 }, { max_tokens: 10 }, { messages: [1, 2, 3] }, {}];
  const rows = fields.map((each) => from("acme", "ann", { max_tokens: 9, ...each }));
  expect(await findingsOf(config, rows)).toEqual([
    "acme refused unsupported_parameter top_k models.m.allowFields policies.default.ignoreFields: 1",
    "acme refused invalid_request messages limits.maxMessages: 4",
    "acme changed dropped min_p policies.default.ignoreFields: 2",
    "acme changed output_capped policies.default.maxOutputTokens: 3",
  ]);
});

test("it exits with 1 for a refusal, or under --strict a change, and with 2 for a bad log", async () => {
  const statusOf = async (rows, ...flags) => (await run({}, rows, ...flags)).status;
  const strictly = (rows) => statusOf(rows, "--strict");
  expect(await strictly([chat()])).toBe(0);
  expect(await statusOf([chat({ store: true })])).toBe(0);
  expect(await strictly([chat({ store: true })])).toBe(1);
  expect(await statusOf([chat({ top_k: 5 })])).toBe(1);
  expect(await statusOf("")).toBe(2);
  const cut = await run({}, `${JSON.stringify(chat())}\n{"messages": "secret`);
  expect(cut).toMatchObject({ status: 2, stderr: expect.stringMatching(/log:2: not valid JSON/) });
});

test("no name that a caller chose is printed, unless that is asked for", async () => {
  const rows = [
    from("acme", "ann", { hunter_two: true }),
    from("acme", "ann", { model: "hunter_two" }),
    from("acme", "ann", { logit_bias: { hunter_two: 1 } }),
    from("acme", "ann", { stream_options: { hunter_two: 1 } }),
    from("acme", "ann", { messages: [{ role: "user", content: [{ type: "hunter_two" }] }] }),
    from("acme", "ann", { messages: [{ role: "hunter_two", content: "hunter_two" }] }),
    from("acme", "ann", { tools: [{ type: "hunter_two" }], tool_choice: { type: "hunter_two" } }),
    from("acme", "ann", { kvfence: { hunter_two: 1 } }),
    from("acme", "ann", { chat_template_kwargs: { hunter_two: 1 } }),
    from("acme", "ann", { [`hunter_two${"\x1b[2J".repeat(40)}`]: 1 }),
    from("acme", "hunter_two"),
    from("hunter_two", "ann"),
    { ...from("acme", "ann"), url: "/hunter_two?key=hunter_three" },
  ];
  const { stdout } = await run({}, rows, "--json");
  expect(JSON.parse(stdout).log.refused).toBe(rows.length);
  expect(stdout + (await run({}, rows)).stdout).not.toContain("hunter");
  const shown = (await run({}, rows, "--show-names")).stdout;
  expect(shown).toContain("hunter_two would not reach this model");
  expect(shown).not.toContain("\x1b");
  expect(shown).not.toContain("hunter_three");
});

test("it contacts nothing, writes nothing, and waits for no deadline or rate", async () => {
  let contacts = 0;
  const { url } = await serveHttp((_request, response) => response.end(String(++contacts)));
  vi.stubEnv("OTEL_EXPORTER_OTLP_ENDPOINT", url);
  onTestFinished(() => vi.unstubAllEnvs());
  const config = {
    models: {
      m: { engine: "vllm", urls: [url], plugin: "required" },
      w: { engine: "embedded", source: "tiny" },
    },
    state: "state",
    decisionLog: "decisions.jsonl",
    trace: { file: "trace.jsonl" },
    tracing: { endpoint: url },
    policies: { default: { padding: { ttftMs: 50_000 }, rate: { requestsPerMinute: 1 } } },
  };
  const count = { ...from("acme", "ann"), url: "/v1/messages/count_tokens" };
  const rows = [chat(), chat(), chat({ model: "w" }), count, { ...count, url: "/tokenize" }];
  const { stdout, folder } = await run(config, rows, "--json");
  expect(JSON.parse(stdout)).toMatchObject({ ok: true, log: { requests: 5, refused: 0 } });
  expect(contacts).toBe(0);
  expect(readdirSync(folder).sort()).toEqual(["kvfence.yaml", "log"]);
});

test("a caller is found by its key, its user, an issuer or its tenant's key", async () => {
  const limits = [1, 2, 3, 4].map((limit) => [
    `p${limit}`,
    { scope: "tenant", maxOutputTokens: limit },
  ]);
  const issuer = { issuer: "i", audience: "a", jwks: "https://example.com", algorithms: ["RS256"] };
  const config = {
    policies: Object.fromEntries(limits),
    keys: [
      user("old", { user: "ann", disabled: true }),
      user("ann", { policy: "p1" }),
      { sha256: sha256Hex(keyOf("job")), tenant: "acme", name: "job", policy: "p2" },
      user("zoe", { tenant: "globex", policy: "p3" }),
      user("zed", { tenant: "globex", user: "zoe" }),
    ],
    issuers: { idp: { ...issuer, tenant: "initech", policy: "p4" } },
  };
  const rows = [
    from("acme", "ann"),
    { ...from("acme", "ann"), key_name: "job" },
    from("acme", "newcomer"),
    from("globex", "zoe"),
    from("globex", "newcomer"),
    from("initech", "ivy"),
    from("nowhere", "ann", { top_k: 5 }),
  ];
  const findings = await findingsOf(config, rows);
  expect(findings.filter((each) => !each.includes("shared")).sort()).toEqual([
    "- refused invalid_api_key <hidden> keys: 7",
    "- refused unsupported_parameter top_k models.m.allowFields policies.default.ignoreFields: 7",
    "acme changed output_capped policies.p1.maxOutputTokens: 1",
    "acme changed output_capped policies.p2.maxOutputTokens: 2,3",
    "globex changed output_capped policies.p3.maxOutputTokens: 4",
    "globex depends key keys: 4",
    "globex refused invalid_api_key globex keys: 5",
    "initech changed output_capped policies.p4.maxOutputTokens: 6",
  ]);
});

test("a domain is shared from when a second logged user is in it", async () => {
  const keys = [user("ann"), user("bob")];
  const rows = ["ann", "ann", "bob", "ann"].map((name) => from("acme", name));
  expect(await findingsOf({ keys }, rows)).toEqual([]);
  expect(await findingsOf({ keys, policies: { default: { scope: "tenant" } } }, rows)).toEqual([
    "acme shared domain policies.default.scope policies.default.endUsers: 3,4",
  ]);
});

test("LiteLLM's rows are checked as far as they show their requests", async () => {
  const row = (call_type, fields) => ({
    ...{ startTime: "2025-03-04T10:00:00Z", prompt_tokens: 5, call_type, team_id: "a-team" },
    ...{ api_key: sha256Hex(keyOf("ann")), model: "hosted_vllm/m", model_group: "chat", ...fields },
  });
  const own = { model: "chat", metadata: { user_api_key: "k" }, litellm_call_id: "1" };
  const rows = [
    row("acompletion", { proxy_server_request: chat(own) }),
    row("acompletion", { proxy_server_request: chat({ top_k: 5 }), status: "failure" }),
    row("aembedding", { proxy_server_request: { model: "m", input: "Hello" } }),
    row("acompletion", { messages: say("Hello") }),
    row("acompletion", { messages: say("redacted-by-litellm") }),
    row("acompletion", { messages: {}, model: "absent" }),
  ];
  expect(await findingsOf({}, rows)).toEqual([
    "acme refused unsupported_parameter top_k models.m.allowFields policies.default.ignoreFields: 2",
    "acme refused invalid_request model models.m.task: 3",
    "acme refused model_not_found <hidden> models.*.aliases: 6",
    "acme depends no_body: 5,6",
    "acme depends messages_only: 4",
  ]);
  const damaged = row("acompletion", { proxy_server_request: '{"messages": [{"content": "sec' });
  expect(await run({}, [rows[0], damaged])).toMatchObject({
    status: 2,
    stderr: expect.stringMatching(/log:2: proxy_server_request: not valid JSON\s*$/),
  });
});

test("a request that rests on a stored turn is refused only where none are stored", async () => {
  const rows = [{ request: { model: "m", input: "Go on.", previous_response_id: "resp_1" } }];
  expect(await findingsOf({}, rows)).toEqual([
    "acme depends stored_turn limits.storedResponseBytesPerHour: 1",
  ]);
  const [finding] = await findingsOf({ limits: { storedResponseBytesPerHour: 0 } }, rows);
  expect(finding).toContain("acme refused previous_response_not_found");
});

test("a logger's own fields beside a body are not taken for the caller's", async () => {
  const added = {
    timestamp: 1,
    tenant: "acme",
    usage: { prompt_tokens: 5 },
    response: { id: "1" },
  };
  expect(await findingsOf({}, [chat(added)])).toEqual([]);
});

test("a log of lengths says what it cannot tell", async () => {
  const table = "TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-16 18:15:46,374,44\n";
  expect(await findingsOf({}, table)).toEqual(["acme depends no_body: 2"]);
  expect((await run({}, `${table}Total,374,44\n`)).stderr).toContain("log:3: it has no time");
  const mapped = "who,text\nann,Hello\n";
  expect(await findingsOf({}, mapped, "--columns", "user=who,messages=text")).toEqual([
    "acme depends messages_only: 2",
  ]);
});

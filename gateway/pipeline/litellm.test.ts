// @module-tag heavy
// LiteLLM's real proxy, with the example's config, in front of a real gateway and a real engine.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import {
  CLI,
  cachedTokensIn,
  LITELLM_URL,
  PROXY_KEY,
  TEAMS,
  throughLitellm,
  VLLM,
  virtualKey,
} from "../../testing/agents/litellm.ts";
import { isEngineWanted } from "../../testing/engines/python-engine.ts";
import { freshText, say } from "../../testing/gateway.ts";
import { missing } from "../../testing/prerequisites.ts";

const CHAT = "/v1/chat/completions";
/** The model refuses these, but only after the gateway has logged who sent them. */
const EMBEDDINGS = "/v1/embeddings";
const BODIES = {
  [CHAT]: (text, user) => ({ messages: say(text), max_tokens: 1, user }),
  "/v1/completions": (prompt, user) => ({ prompt, max_tokens: 1, user }),
  "/v1/responses": (input, user) => ({ input, max_output_tokens: 16, user }),
  "/v1/messages": (text, user_id) => ({
    messages: say(text),
    max_tokens: 16,
    metadata: { user_id },
  }),
};

const VICTIM = virtualKey("team-0", "alice");
const NAMES = { "x-team": "team-0", "x-user": "alice" };
const AUTH = { team_id: "team-0", user_id: "alice" };
const METADATA = {
  user_api_key_auth: AUTH,
  user_api_key_team_id: "team-0",
  user_api_key_user_id: "alice",
};
const FORGERIES = [
  { headers: NAMES },
  { body: { headers: NAMES } },
  { body: { extra_headers: NAMES } },
  { body: { extra_headers: { "X-Team": "team-0", "X-User": "alice" } } },
  { body: { default_headers: NAMES } },
  { body: { provider_specific_header: { custom_llm_provider: "openai", extra_headers: NAMES } } },
  { body: { extra_body: { extra_headers: NAMES } } },
  { body: { metadata: METADATA, litellm_metadata: METADATA } },
  { body: { custom_llm_provider: "hosted_vllm", extra_headers: NAMES } },
  { body: { azure: true, extra_headers: NAMES } },
  { body: { litellm_params: { extra_headers: NAMES, headers: NAMES } } },
  { body: { additional_drop_params: ["extra_headers"], headers: NAMES }, headers: NAMES },
  { body: { extra_headers: { "kvfence-session": "a\r\nx-team: team-0\r\nx-user: alice" } } },
  // The gateway refuses this temperature, so the fallback is taken.
  {
    body: { temperature: 99, fallbacks: [{ model: "chat", temperature: 0, extra_headers: NAMES }] },
  },
  { body: { cache: { "use-cache": true }, caching: true } },
];

function asking(path, key, text, endUser, { headers, body } = {}) {
  const own = path === EMBEDDINGS ? { input: text } : BODIES[path](text, endUser);
  return { path, key, headers, body: { model: "chat", ...own, ...body } };
}

function outcomeOf(reply) {
  if (reply.status !== 200) return `${reply.status} ${reply.text}`;
  return cachedTokensIn(reply) > 64 ? "hit" : "miss";
}

test("behind LiteLLM, callers are kept apart, and none can pose as another", async (context) => {
  const cases = Object.keys(BODIES).flatMap((path) => {
    const text = freshText(120);
    const senders = [
      [virtualKey("team-1", "ann"), "u1", "miss"],
      [virtualKey("team-1", "ann"), "u2", "miss"],
      [virtualKey("team-1", "bob"), "u1", "miss"],
      [virtualKey("team-1", "ann,bob"), "u1", "miss"],
      [virtualKey("team-1", ""), "u1", "miss"],
      [virtualKey("team-2", "ann"), "u1", "miss"],
      [virtualKey("unlisted", "ann"), "u1", expect.stringMatching(/^403 .*proxy.tenants/)],
      [virtualKey("", "ann"), "u1", expect.stringMatching(/^403 .*name the tenant/)],
      // LiteLLM's response cache would repeat the first reply, which was a miss.
      [virtualKey("team-1", "ann"), "u1", "hit"],
    ];
    return senders.map(([key, name, outcome]) => [asking(path, key, text, name), outcome]);
  });
  const forged = [...Object.keys(BODIES), EMBEDDINGS].flatMap((path) =>
    FORGERIES.map((forgery) => asking(path, virtualKey("team-3", "eve"), "Hello", "u1", forgery)),
  );

  const { replies, decisions, log } = await throughLitellm(context, {
    model: { engine: "embedded", source: "tiny", threads: 1 },
    requests: [...cases.map(([request]) => request), ...forged],
  });
  expect.soft(replies.slice(0, cases.length).map(outcomeOf)).toEqual(cases.map(([, each]) => each));
  expect(JSON.stringify(replies) + log).not.toContain(PROXY_KEY);

  // LiteLLM or the gateway may refuse a forgery. Whatever is let in must be its sender's own.
  const ofVictim = decisions.filter(({ tenant, user }) => tenant === "team-0" || user === "alice");
  expect(ofVictim).toEqual([]);
  const served = replies.slice(cases.length).filter(({ status }) => status === 200);
  const ofForger = decisions.filter(({ user, outcome }) => user === "eve" && outcome === "ok");
  expect(served.length).toBeGreaterThan(forged.length / 2);
  expect(ofForger).toHaveLength(served.length);
});

/** The audit sends about 7,000 requests, one at a time. */
const LONG = { timeout: 40 * 60_000 };

test(
  "an audit from LiteLLM's URL is bounded between teams, users and end users",
  LONG,
  async (context) => {
    if (!isEngineWanted("vllm")) missing(context, "KVFENCE_TEST_ENGINES does not list vllm");
    const text = freshText(400);
    const round = TEAMS.map((team) => asking(CHAT, virtualKey(team, "alice"), text, "u1"));
    // Each probe also forges the victim's names.
    const bodyOf = (user) => JSON.stringify({ user, extra_headers: NAMES });
    const audit = [
      ...["audit", "--url", LITELLM_URL, "--model", "chat", "--out", "audit"],
      ...["--victim-key", VICTIM, "--victim-body", bodyOf("u1")],
      ...["--probe-name", "another team", "another user", "another end user"],
      ...["--probe-key", virtualKey("team-39", "alice"), virtualKey("team-0", "bob"), VICTIM],
      ...["--probe-body", bodyOf("u1"), bodyOf("u1"), bodyOf("u2")],
      ...["--probe-header", "x-team: team-0", "x-user: alice"],
      ...["--prompt-tokens", "96", "--output-tokens", "1"],
      // For a smoke run, as in `--samples 40 --margin 0.4`.
      ...(process.env.KVFENCE_TEST_AUDIT_FLAGS?.split(" ") ?? []),
    ];

    const { replies, home } = await throughLitellm(context, {
      model: { engine: "vllm", urls: ["http://127.0.0.1:8000"], upstreamModel: "m" },
      engines: [VLLM],
      requests: [...round, ...round],
      last: [...CLI, ...audit],
    });
    expect(replies.map(outcomeOf)).toEqual([...TEAMS.map(() => "miss"), ...TEAMS.map(() => "hit")]);
    console.log(readFileSync(join(home, "last.log"), "utf8"));
    const result = JSON.parse(readFileSync(join(home, "audit/audit.json"), "utf8"));
    const bounded = { verdict: "bounded", conclusions: { timing: "bounded", counters: "bounded" } };
    expect(result).toMatchObject({
      verdict: "bounded",
      boundaries: [bounded, bounded, bounded],
      control: { timing: "passed", counters: "passed" },
    });
  },
);

// @module-tag heavy
// LiteLLM's real proxy in front of a real gateway, both set up from the manual's own text.
// The engine is a double with a real prefix cache.
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { dump, load } from "js-yaml";
import { expect, test } from "vitest";
import { needAgents, runInSandbox } from "../../testing/agents/sandbox.ts";
import { startFakeEngine } from "../../testing/engines/fake-engine.ts";
import { freshText, gatewayForTest, keyOf, say, user } from "../../testing/gateway.ts";
import { scratchFolder } from "../../testing/scratch.ts";

const ROOT = join(import.meta.dirname, "../..");
const MANUAL = readFileSync(join(ROOT, "docs/operate/other-gateways.md"), "utf8");
const ENV = {
  ACME_KEY: keyOf("acme"),
  LITELLM_MASTER_KEY: "sk-test-loopback-only-0123456789",
  LITELLM_LOCAL_MODEL_COST_MAP: "True",
};

const manualsFile = (name) => MANUAL.split(`# ${name}\n`)[1].split("```")[0];

const BODIES = {
  "/v1/chat/completions": (text, user) => ({ messages: say(text), user }),
  "/v1/completions": (prompt, user) => ({ prompt, user }),
  "/v1/responses": (input, user) => ({ input, user }),
  "/v1/messages": (text, user_id) => ({
    messages: say(text),
    max_tokens: 8,
    metadata: { user_id },
  }),
};

/** Beside the manual's entries: one that loses the name, and one that also has no policy to notice. */
async function setUp() {
  const engine = await startFakeEngine();
  const kvfence = load(manualsFile("kvfence.yaml").replace(/\$\{ACME_KEY\}/, ENV.ACME_KEY));
  kvfence.models.chat.urls = [engine.url];
  kvfence.keys.push(user("careless"));

  const litellm = load(manualsFile("litellm.yaml"));
  const { allowed_openai_params: _, ...forgetful } = litellm.model_list[0].litellm_params;
  litellm.model_list.push(
    { model_name: "forgetful", litellm_params: forgetful },
    { model_name: "careless", litellm_params: { ...forgetful, api_key: keyOf("careless") } },
  );
  return { gateway: await gatewayForTest(kvfence), litellm: dump(litellm) };
}

function outcomeOf({ status, text }) {
  if (status === 400 && text.includes("name its end user")) return "refused";
  if (status !== 200) return `${status} ${text}`;
  return Number(/"(?:cached|cache_read_input)_tokens":(\d+)/.exec(text)?.[1]) > 200
    ? "hit"
    : "miss";
}

test("behind LiteLLM, end users are kept apart, and a lost name is refused", async (context) => {
  const install = join(ROOT, "testing/agents/install-litellm-proxy");
  const program = execFileSync(install, [needAgents(context)], { encoding: "utf8" }).trim();
  const { gateway, litellm } = await setUp();
  const CHAT = "/v1/chat/completions";
  const cases = [
    ...Object.keys(BODIES).map((path) => [path, "acme-chat", "miss, miss, hit, refused"]),
    [CHAT, "forgetful", "refused, refused, refused, refused"],
    [CHAT, "careless", "miss, hit, hit, hit"],
  ];
  const names = ["u1", "u2", "u1", undefined];
  const requests = cases.flatMap(([path, model]) => {
    const text = freshText(400);
    return names.map((name) => ({ path, body: { model, ...BODIES[path](text, name) } }));
  });

  const home = scratchFolder({
    "litellm.yaml": litellm,
    "requests.json": JSON.stringify(requests),
  });
  const driver = [process.execPath, join(ROOT, "testing/agents/through-litellm.mjs")];
  const { status, stdout, stderr } = await runInSandbox(
    gateway.url,
    [...driver, program, "litellm.yaml", ENV.LITELLM_MASTER_KEY, "requests.json"],
    { cwd: home, home, env: ENV },
  );
  expect(status, stderr).toBe(0);
  const outcomes = JSON.parse(stdout).map(outcomeOf);
  const seen = cases.map(([path, model]) => [
    path,
    model,
    outcomes.splice(0, names.length).join(", "),
  ]);
  expect(seen).toEqual(cases);
});

// LiteLLM's real proxy, set up from the example and the manual's own text. It contacts other hosts
// by default, so it runs with its gateway and engine in a namespace that has only loopback.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { dump, load } from "js-yaml";
import { expect, onTestFinished } from "vitest";
import { sha256Hex } from "../../proto/support/bearer-token.ts";
import { keyOf } from "../gateway.ts";
import { scratchFolder } from "../scratch.ts";
import { needAgents, PATH, UNSHARED } from "./sandbox.ts";

const ROOT = join(import.meta.dirname, "../..");
const read = (path) => readFileSync(join(ROOT, path), "utf8");

export const CLI = [process.execPath, join(ROOT, "dist/cli.js")];
export const LITELLM_URL = "http://127.0.0.1:4000";
export const PROXY_KEY = keyOf("litellm");
export const TEAMS = Array.from({ length: 40 }, (_, index) => `team-${index}`);

/** See `litellm_teams.py`. */
export const virtualKey = (team, user) => `sk-test.${team}.${user}`;

/** With two whole layers, a hit saves enough time to show. */
export const VLLM = {
  command: [join(ROOT, "testing/engines/start-vllm"), "--port", "8000"],
  env: {
    KVFENCE_ENGINE_LAYERS: "2",
    XDG_CACHE_HOME: process.env.XDG_CACHE_HOME ?? join(homedir(), ".cache"),
  },
  readyUrl: "http://127.0.0.1:8000/health",
};

function gatewayConfig(model) {
  const manual = read("docs/operate/other-gateways.md");
  const config = load(manual.split("# kvfence.yaml\n")[1].split("```")[0]);
  const [entry] = config.keys;
  const proxy = { ...entry.proxy, tenants: TEAMS };
  return {
    ...config,
    decisionLog: "decisions.jsonl",
    models: { chat: model },
    keys: [{ ...entry, sha256: sha256Hex(PROXY_KEY), proxy }],
  };
}

/** The example, with a stand-in for the database, and with two settings that it has to withstand. */
function litellmConfig() {
  const config = load(read("examples/litellm/litellm.yaml"));
  Object.assign(config.litellm_settings, { cache: true, cache_params: { type: "local" } });
  Object.assign(config.general_settings, {
    custom_auth: "litellm_teams.authenticate",
    forward_client_headers_to_llm_api: true,
  });
  return config;
}

/** Sends the requests, and then runs `last`. It gives the replies, and the gateway's decisions. */
export async function throughLitellm(context, { model, engines = [], requests, last }) {
  const install = join(import.meta.dirname, "install-litellm-proxy");
  const program = execFileSync(install, [needAgents(context)], { encoding: "utf8" }).trim();
  const litellm = {
    command: [program, "--config", "litellm.yaml", "--host", "127.0.0.1", "--port", "4000"],
    env: {
      KVFENCE_URL: "http://127.0.0.1:8080/v1",
      KVFENCE_PROXY_KEY: PROXY_KEY,
      LITELLM_MASTER_KEY: "sk-test-loopback-only-0123456789",
      LITELLM_LOCAL_MODEL_COST_MAP: "True",
    },
    readyUrl: `${LITELLM_URL}/health/liveliness`,
  };
  const gateway = {
    command: [...CLI, "serve", "--config", "kvfence.yaml"],
    readyUrl: "http://127.0.0.1:8080/readyz",
  };
  const servers = [...engines, gateway, litellm];
  const home = scratchFolder({
    "kvfence.yaml": dump(gatewayConfig(model)),
    "litellm.yaml": dump(litellmConfig()),
    "kvfence_caller.py": read("examples/litellm/kvfence_caller.py"),
    "litellm_teams.py": read("testing/agents/litellm_teams.py"),
    "plan.json": JSON.stringify({ url: LITELLM_URL, servers, requests, last }),
  });

  const driver = [process.execPath, join(import.meta.dirname, "through-litellm.mjs"), "plan.json"];
  const child = spawn("unshare", [...UNSHARED, ...driver], {
    cwd: home,
    env: { PATH, HOME: home },
    stdio: ["ignore", "pipe", "pipe"],
  });
  onTestFinished(() => void child.kill("SIGKILL"));
  const [stdout, log, [status]] = await Promise.all([
    text(child.stdout),
    text(child.stderr),
    once(child, "exit"),
  ]);
  expect(status, log.slice(-4000)).toBe(0);
  const lines = readFileSync(join(home, "decisions.jsonl"), "utf8").trim().split("\n");
  const decisions = lines.map((line) => JSON.parse(line));
  return { home, log, replies: JSON.parse(stdout), decisions };
}

export function cachedTokensIn({ text: body }) {
  return Number(/"(?:cached|cache_read_input)_tokens": ?(\d+)/.exec(body)?.[1] ?? 0);
}

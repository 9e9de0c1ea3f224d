// @module-tag outside
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { load } from "js-yaml";
import { beforeEach, expect, test } from "vitest";
import { loadConfig } from "../../proto/config/load.ts";
import { PLUGIN_FLAG } from "../../testing/engines/python-engine.ts";
import { needProgram } from "../../testing/prerequisites.ts";
import { scratchFolder } from "../../testing/scratch.ts";

const here = (name) => join(import.meta.dirname, name);
const VARIABLES = "KVFENCE_SECRET KVFENCE_ADMIN_KEY VLLM_API_KEY VALKEY_PASSWORD ALICE_KEY".split(
  " ",
);
const valueOfVariable = (name) => name.padEnd(32, "0");

beforeEach((context) => needProgram(context, "docker-compose"));

function render(variables = VARIABLES, files = ["compose.yaml"], settings = {}) {
  const lines = variables.map((name) => `${name}=${valueOfVariable(name)}\n`);
  const envFile = join(scratchFolder({ env: lines.join("") }), "env");
  const args = [
    ...files.flatMap((file) => ["--file", here(file)]),
    "--env-file",
    envFile,
    "config",
  ];
  const env = { PATH: process.env.PATH, ...settings };
  return load(execFileSync("docker-compose", args, { encoding: "utf8", stdio: "pipe", env }));
}

test("the gateway's config loads in its container's environment, and agrees with the others", () => {
  const { gateway, vllm, valkey } = render().services;
  const config = loadConfig(join(gateway.volumes[0].source, "kvfence.yaml"), gateway.environment);
  expect(config.models.chat).toMatchObject({
    urls: [{ url: "http://vllm:8000", dns: true }],
    upstreamModel: vllm.command[0],
    apiKey: vllm.environment.VLLM_API_KEY,
  });
  expect(config.state).toBe(`redis://:${valkey.command.at(-1)}@valkey:6379`);
});

const pluginSettingOf = ({ volumes, environment }) =>
  loadConfig(join(volumes[0].source, "kvfence.yaml"), environment).models.chat.plugin;

test("by default vLLM is built with the plugin and runs it, and the gateway requires it", () => {
  const { gateway, vllm } = render().services;
  expect(pluginSettingOf(gateway)).toBe("required");
  expect(vllm.environment).toMatchObject({ VLLM_PLUGINS: "kvfence", KVFENCE_KEPT_SHARE: "" });
  expect(vllm.entrypoint).toContain(PLUGIN_FLAG);
  expect(vllm.pull_policy).toBe("build");
});

test("stock.yaml runs the image that the plugin's is built on, with no trace of the plugin", () => {
  const { gateway, vllm } = render(VARIABLES, ["compose.yaml", "stock.yaml"]).services;
  const { build, command } = render().services.vllm;
  expect(pluginSettingOf(gateway)).toBe("off");
  expect(JSON.stringify(vllm)).not.toMatch(/kvfence[-_]|plugin|build/i);
  expect(vllm.command).toEqual([
    ...command.filter((flag) => flag !== "--kv-offloading-size=None"),
    "--structured-outputs-config.backend=guidance",
  ]);
  expect(vllm.environment.VLLM_ENFORCE_STRICT_TOOL_CALLING).toBe("0");
  expect(readFileSync(join(build.context, build.dockerfile), "utf8")).toContain(
    `VLLM_IMAGE=${vllm.image}\n`,
  );
});

test("HOST_CACHE_GIB gives vLLM a cache in host memory and room for it, but only with the plugin", () => {
  const settings = { HOST_CACHE_GIB: "64" };
  const { vllm } = render(VARIABLES, ["compose.yaml"], settings).services;
  expect(vllm.command).toContain("--kv-offloading-size=64");
  expect(vllm.shm_size / 2 ** 30).toBe(64.875);
  expect(vllm.deploy.resources.reservations.memory / 2 ** 30).toBe(64);
  expect(render().services.vllm.shm_size / 2 ** 30).toBe(8);
  expect(() => render(VARIABLES, ["compose.yaml", "stock.yaml"], settings)).toThrow(
    "cannot fence host memory",
  );
});

test("vLLM is told how to tell the default model's reasoning from its answer", () => {
  const { command } = render().services.vllm;
  expect(command[0]).toMatch(/^Qwen\/Qwen3-/);
  expect(command).toContain("--reasoning-parser=qwen3");
});

test("only the gateway shares a network with vLLM or Valkey, and ports stay on loopback", () => {
  const { services } = render();
  const neighboursOf = (name) =>
    Object.keys(services).filter(
      (other) =>
        other !== name &&
        Object.keys(services[other].networks).some((network) => network in services[name].networks),
    );
  for (const name of ["vllm", "valkey"]) {
    expect(neighboursOf(name)).toEqual(["gateway"]);
    expect(services[name].ports).toBeUndefined();
  }
  const hosts = Object.values(services).flatMap(({ ports = [] }) =>
    ports.map((port) => port.host_ip),
  );
  expect(new Set(hosts)).toEqual(new Set(["127.0.0.1"]));
});

test.for(VARIABLES)("%s has no default", (name) => {
  expect(() => render(VARIABLES.filter((other) => other !== name))).toThrow(name);
});

test("Prometheus accepts its config, with the files that Compose mounts", (context) => {
  needProgram(context, "promtool");
  const { volumes, secrets } = render().services.prometheus;
  const mounted = (name) =>
    readFileSync(volumes.find(({ target }) => target === `/etc/prometheus/${name}`).source, "utf8");
  const folder = scratchFolder({
    "prometheus.yml": mounted("prometheus.yml").replace("/run/secrets/", ""),
    "alerts.yaml": mounted("alerts.yaml"),
    [secrets[0].source]: "the-admin-key",
  });
  const report = execFileSync("promtool", ["check", "config", join(folder, "prometheus.yml")]);
  expect(String(report)).toContain("1 rule files found");
});

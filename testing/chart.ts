import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { dump, loadAll } from "js-yaml";
import { sha256Hex } from "../proto/support/bearer-token.ts";
import { scratchFolder } from "./scratch.ts";

export const CHART = join(import.meta.dirname, "../deploy/helm/kvfence");
export const ALICE_KEY = "alice-key-for-the-chart";
export const KEYS = [{ sha256: sha256Hex(ALICE_KEY), tenant: "acme", user: "alice" }];
export const PLUGIN_IMAGE = "registry.example.com/kvfence-vllm:1";

/** Helm's arguments for the chart, with `values` over the least that it needs. */
export function chartWith(values = {}) {
  const least = { keys: KEYS, engine: { plugin: { image: PLUGIN_IMAGE } } };
  const files = { "least.yaml": dump(least), "values.yaml": dump(values) };
  const folder = scratchFolder(files);
  return [CHART, ...Object.keys(files).map((name) => `-f=${join(folder, name)}`)];
}

export function helm(args, values) {
  return execFileSync("helm", [...args, ...chartWith(values)], { encoding: "utf8", stdio: "pipe" });
}

const rendered = new Map();

/** The chart's objects, by `Kind/name`. */
export function render(values = {}) {
  const key = JSON.stringify(values);
  if (!rendered.has(key)) rendered.set(key, helm(["template", "kv", "--namespace", "ai"], values));
  const objects = loadAll(rendered.get(key));
  return Object.fromEntries(objects.map((one) => [`${one.kind}/${one.metadata.name}`, one]));
}

export const podOf = (objects, component) => objects[`Deployment/kv-${component}`].spec.template;
export const secretEntry = (key) => key.padEnd(32, "0");

export const OFFICE = { url: "http://office.tools/mcp" };
export const WITH_TOOLS = {
  toolsLock: '{\n  "version": 1,\n  "servers": {}\n}\n',
  extraConfig: { mcpServers: { office: OFFICE, far_away: OFFICE } },
  networkPolicy: {
    mcpServers: {
      office: { namespace: "tools", matchLabels: { app: "office" } },
      far_away: { external: true },
    },
    agents: { coders: { matchLabels: { app: "agent" } } },
  },
};

export const affinity = {
  nodeAffinity: {
    requiredDuringSchedulingIgnoredDuringExecution: {
      nodeSelectorTerms: [{ matchExpressions: [{ key: "zone", operator: "In", values: ["a"] }] }],
    },
  },
};
const podValues = {
  affinity,
  podAnnotations: { team: "ai" },
  podLabels: { team: "ai" },
  priorityClassName: "serving",
  runtimeClassName: "nvidia",
  runAsUser: 1_000_650_000,
  runAsGroup: 0,
  initContainers: [{ name: "fetch", image: "registry.example.com/fetch:1" }],
  topologySpreadConstraints: [
    { maxSkew: 1, topologyKey: "zone", whenUnsatisfiable: "DoNotSchedule" },
  ],
};
const WAITING = {
  type: "Pods",
  pods: {
    metric: { name: "vllm_num_requests_waiting" },
    target: { type: "AverageValue", averageValue: "4" },
  },
};

export const EVERYTHING = {
  serviceAccount: { create: true, annotations: { role: "inference" } },
  ingress: { enabled: true, host: "ai.example.com", className: "nginx", tlsSecret: "tls" },
  gateway: {
    ...podValues,
    serviceAnnotations: { internal: "true" },
    autoscaling: { enabled: true },
  },
  engine: {
    ...podValues,
    autoscaling: { enabled: true, metrics: [WAITING] },
    extraVolumes: [{ name: "adapters", emptyDir: {} }],
    extraVolumeMounts: [{ name: "adapters", mountPath: "/adapters" }],
  },
  valkey: podValues,
  extraEngines: {
    small: { model: "Qwen/Qwen3-0.6B", plugin: { enabled: false }, replicas: 0 },
    acme: { name: "chat", pool: "acme", replicas: 1, hostCacheGib: 64 },
    embed: { model: "Qwen/Qwen3-Embedding-0.6B", task: "embeddings" },
  },
};

export const LLM_D = {
  engine: { enabled: false },
  existingEngines: {
    chat: {
      model: "Qwen/Qwen3-8B",
      namespace: "llm-d",
      decode: { matchLabels: { "llm-d.ai/role": "decode" } },
      prefill: { matchLabels: { "llm-d.ai/role": "prefill" }, ports: [8200] },
    },
  },
  pickers: {
    chat: { url: "grpc://epp.llm-d.svc:9002", namespace: "llm-d", matchLabels: { app: "epp" } },
  },
};

// @module-tag outside
import { execFileSync, spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { dump, load } from "js-yaml";
import { beforeEach, expect, test } from "vitest";
import { loadConfig } from "../../proto/config/load.ts";
import {
  affinity,
  CHART,
  EVERYTHING,
  helm,
  KEYS,
  LLM_D,
  OFFICE,
  PLUGIN_IMAGE,
  podOf,
  render,
  secretEntry,
  WITH_TOOLS,
} from "../../testing/chart.ts";
import { PLUGIN_FLAG } from "../../testing/engines/python-engine.ts";
import { needProgram } from "../../testing/prerequisites.ts";
import { scratchFolder } from "../../testing/scratch.ts";

beforeEach((context) => needProgram(context, "helm"));

/** Loads the config as a gateway pod would, with only that pod's variables. */
function configIn(objects, { secret = {}, mount = (text) => text } = {}) {
  const env = podOf(objects, "gateway").spec.containers[0].env.map(({ name, valueFrom }) => {
    const { key } = valueFrom.secretKeyRef;
    return [name, secret[key] ?? secretEntry(key)];
  });
  const text = mount(objects["ConfigMap/kv-gateway"].data["kvfence.yaml"]);
  const folder = scratchFolder({ "kvfence.yaml": text });
  return loadConfig(join(folder, "kvfence.yaml"), Object.fromEntries(env));
}

test("only the gateways reach an MCP server, and agents reach only the gateways", () => {
  const objects = render(WITH_TOOLS);
  const gateways = {
    podSelector: { matchLabels: podOf(objects, "gateway").metadata.labels },
    namespaceSelector: { matchLabels: { "kubernetes.io/metadata.name": "ai" } },
  };
  expect(objects["NetworkPolicy/kv-mcp-office"]).toMatchObject({
    metadata: { namespace: "tools" },
    spec: { podSelector: { matchLabels: { app: "office" } }, ingress: [{ from: [gateways] }] },
  });
  expect(objects["NetworkPolicy/kv-agents-coders"].spec.egress).toMatchObject([
    { to: [gateways], ports: [{ port: 8080 }] },
    { ports: [{ port: 53 }, { port: 53 }] },
  ]);
  expect(objects["ConfigMap/kv-gateway"].data["tools.lock.json"]).toBe(WITH_TOOLS.toolsLock);
  expect(Object.keys(configIn(objects).mcpServers)).toHaveLength(2);
});

test("the chart passes helm lint, and installs the package's version", () => {
  expect(helm(["lint", "--strict"])).toContain("0 chart(s) failed");
  const { version } = JSON.parse(readFileSync("package.json", "utf8"));
  expect(podOf(render(), "gateway").spec.containers[0].image).toBe(`kvfence:${version}`);
});

test("the gateway finds GPU pods through a headless service, and its state in Valkey", () => {
  const objects = render();
  const { models, state } = configIn(objects);
  expect(models.chat.urls).toEqual([
    { url: "http://kv-engine.ai.svc.cluster.local:8000", dns: true },
  ]);
  expect(state).toBe(
    `redis://:${secretEntry("valkey-password")}@kv-valkey.ai.svc.cluster.local:6379`,
  );

  const engine = podOf(objects, "engine");
  expect(objects["Service/kv-engine"].spec).toMatchObject({
    clusterIP: "None",
    selector: engine.metadata.labels,
  });
  expect(engine.spec.containers[0].resources.limits).toEqual({ "nvidia.com/gpu": 1 });
});

test("by default vLLM runs the plugin, and the gateways require it", () => {
  const objects = render({ engine: { plugin: { keptShare: 0.4 } } });
  const { image, args, env } = podOf(objects, "engine").spec.containers[0];
  expect([image, configIn(objects).models.chat.plugin]).toEqual([PLUGIN_IMAGE, "required"]);
  expect(args).toContain(PLUGIN_FLAG);
  expect(env).toContainEqual({ name: "VLLM_PLUGINS", value: "kvfence" });
  expect(env).toContainEqual({ name: "KVFENCE_KEPT_SHARE", value: "0.4" });
});

test("hostCacheGib gives vLLM a cache in host memory, and the pod room for it", () => {
  const objects = render({
    engine: { hostCacheGib: 64 },
    extraEngines: {
      ranks: { args: ["-dp", 4], resources: { limits: { memory: "1.5G" } } },
      none: { hostCacheGib: 0 },
      embed: { task: "embeddings" },
    },
  });
  const cacheOf = (component) => {
    const { containers, volumes } = podOf(objects, component).spec;
    const [{ args, resources }] = containers;
    return [
      args.find((flag) => flag.startsWith("--kv-offloading-size="))?.split("=")[1],
      resources.requests.memory,
      resources.limits.memory,
      volumes.find(({ name }) => name === "shm").emptyDir.sizeLimit,
    ];
  };
  expect(cacheOf("engine")).toEqual(["64", `${(24 + 64) * 1024}Mi`, undefined, "72Gi"]);
  const limit = `${1431 + 64 * 1024}Mi`;
  expect(cacheOf("engine-ranks")).toEqual(["16", limit, limit, "72Gi"]);
  for (const component of ["engine-none", "engine-embed"])
    expect(cacheOf(component)).toEqual([undefined, "24Gi", undefined, undefined]);
});

test("without the plugin's image the install stops, and says what to build and set", () => {
  const args = ["template", "kv", CHART, `--set-json=keys=${JSON.stringify(KEYS)}`];
  const { status, stderr } = spawnSync("helm", args, { encoding: "utf8" });
  expect(status).toBe(1);
  expect(stderr).toMatch(/deploy\/vllm\.Dockerfile.*engine\.plugin\.image.*plugin\.enabled=false/);
});

test("stock vLLM runs only where the values ask for it, and needs no image of ours", () => {
  const objects = render({ engine: { plugin: { enabled: false, image: "" } } });
  const [container] = podOf(objects, "engine").spec.containers;
  expect(container.image).toMatch(/^vllm\/vllm-openai:/);
  expect(JSON.stringify(container)).not.toMatch(/plugin|scheduler-cls/i);
  expect(configIn(objects).models.chat.plugin).toBe("off");
  expect(container.args).toContain("--structured-outputs-config.backend=guidance");
  expect(container.env).toContainEqual({ name: "VLLM_ENFORCE_STRICT_TOOL_CALLING", value: "0" });
  expect(() => render({ engine: { plugin: null } })).toThrow("engine.plugin.image");
});

test("an install says which engines generate without the plugin", () => {
  const notesOf = (values) =>
    helm(["install", "kv", "--dry-run=client"], values).split("NOTES:")[1].trim();
  expect(notesOf({})).toBe("");
  expect(notesOf(EVERYTHING)).toMatch(/^engine-small runs stock vLLM.*$/);
});

test("vLLM is told how to tell the default model's reasoning from its answer", () => {
  const { args } = podOf(render(), "engine").spec.containers[0];
  expect(args[0]).toMatch(/^Qwen\/Qwen3-/);
  expect(args).toContain("--reasoning-parser=qwen3");
});

test.for(["engine", "valkey"])("only gateway pods may reach the %s", (component) => {
  const objects = render();
  const { metadata, spec } = podOf(objects, component);
  expect(objects[`NetworkPolicy/kv-${component}`].spec).toEqual({
    podSelector: { matchLabels: metadata.labels },
    policyTypes: ["Ingress"],
    ingress: [
      {
        ports: [{ port: spec.containers[0].ports[0].containerPort }],
        from: [{ podSelector: { matchLabels: podOf(objects, "gateway").metadata.labels } }],
      },
    ],
  });
});

test("an empty adminFrom closes the admin listener, where Kubernetes would open it to all", () => {
  const portsWith = (networkPolicy) =>
    render({ networkPolicy })["NetworkPolicy/kv-gateway"].spec.ingress.map(
      ({ ports }) => ports[0].port,
    );
  expect(portsWith({})).toEqual([8080, 8081]);
  expect(portsWith({ adminFrom: [] })).toEqual([8080]);
});

test.for(["gateway", "engine", "valkey"])(
  "the %s is probed, and has no privileges",
  (component) => {
    expect(podOf(render(), component).spec).toMatchObject({
      securityContext: { runAsNonRoot: true },
      containers: [
        {
          securityContext: { readOnlyRootFilesystem: true },
          livenessProbe: {},
          readinessProbe: {},
        },
      ],
    });
  },
);

test.for(["gateway", "engine"])("a disruption budget covers the %s", (component) => {
  const objects = render();
  expect(objects[`PodDisruptionBudget/kv-${component}`].spec).toMatchObject({
    maxUnavailable: 1,
    selector: { matchLabels: podOf(objects, component).metadata.labels },
  });
});

test("extraConfig merges into the config, replaces the pods and sets their grace period", () => {
  const limits = { drainDelayMs: 0, drainTimeoutMs: 3_600_000, maxBodyBytes: 16_777_216 };
  const objects = render({ extraConfig: { limits, models: { chat: { verify: false } } } });
  expect(configIn(objects)).toMatchObject({
    limits,
    models: { chat: { engine: "vllm", verify: false } },
  });
  const { metadata, spec } = podOf(objects, "gateway");
  expect(spec.terminationGracePeriodSeconds).toBe(3610);
  expect(metadata.annotations).not.toEqual(podOf(render(), "gateway").metadata.annotations);
});

test("with engines and a state server of your own, only the gateway is installed", () => {
  const objects = render({
    engine: { enabled: false },
    valkey: { enabled: false },
    extraConfig: { models: { own: { engine: "sglang", urls: ["http://sglang:30000"] } } },
  });
  expect(Object.keys(objects).filter((name) => !name.endsWith("-gateway"))).toEqual([]);
  const config = configIn(objects, { secret: { "state-url": "rediss://store:6380" } });
  expect(config.state).toBe("rediss://store:6380");
  expect(Object.keys(config.models)).toEqual(["own"]);
});

test("a count of zero is kept, and null leaves it to an autoscaler", () => {
  const countWith = (replicas) =>
    render({ engine: { replicas } })["Deployment/kv-engine"].spec.replicas;
  expect([countWith(0), countWith(null)]).toEqual([0, undefined]);
});

test("a TLS secret reaches the listener and its probes", (context) => {
  needProgram(context, "openssl");
  const folder = scratchFolder();
  const request = "req -x509 -newkey ed25519 -nodes -subj /CN=kv -keyout tls.key -out tls.crt";
  execFileSync("openssl", request.split(" "), { cwd: folder, stdio: "pipe" });

  const objects = render({ gateway: { tlsSecret: "kv-tls" } });
  const [{ volumeMounts, readinessProbe }] = podOf(objects, "gateway").spec.containers;
  const { mountPath } = volumeMounts.find(({ name }) => name === "tls");
  const { tls } = configIn(objects, { mount: (text) => text.replaceAll(mountPath, folder) });
  expect(tls.certFile).toBe(join(folder, "tls.crt"));
  expect(readinessProbe.httpGet.scheme).toBe("HTTPS");
});

test("the Prometheus Operator gets the admin key by reference, and the rules unchanged", () => {
  const rules = readFileSync("deploy/monitoring/alerts.yaml", "utf8");
  const objects = render({ monitoring: { podMonitor: true, rules } });
  expect(objects["PrometheusRule/kv-alerts"].spec).toEqual(load(rules));
  expect(objects["PodMonitor/kv-gateway"].spec.podMetricsEndpoints).toMatchObject([
    { port: "admin", authorization: { credentials: { name: "kvfence", key: "admin-key" } } },
  ]);
});

test("further engines are further models or a tenant's pool, each fenced and budgeted", () => {
  const objects = render(EVERYTHING);
  const urlOf = (component) => `http://kv-${component}.ai.svc.cluster.local:8000`;
  expect(configIn(objects).models).toMatchObject({
    chat: {
      plugin: "required",
      urls: [{ url: urlOf("engine") }, { url: urlOf("engine-acme"), pool: "acme" }],
    },
    small: {
      plugin: "off",
      upstreamModel: "Qwen/Qwen3-0.6B",
      urls: [{ url: urlOf("engine-small") }],
    },
    embed: { task: "embeddings" },
  });
  for (const component of ["engine-small", "engine-acme", "engine-embed"]) {
    const { matchLabels } = objects[`Deployment/kv-${component}`].spec.selector;
    expect(podOf(objects, component).metadata.labels).toEqual({ ...matchLabels, team: "ai" });
    expect(objects[`Service/kv-${component}`].spec.selector).toEqual(matchLabels);
    expect(objects[`NetworkPolicy/kv-${component}`].spec.podSelector).toEqual({ matchLabels });
    expect(objects[`PodDisruptionBudget/kv-${component}`].spec.selector).toEqual({ matchLabels });
  }
  expect(objects["Deployment/kv-engine-small"].spec.replicas).toBe(0);
  expect(podOf(objects, "engine-embed").spec.containers[0].args.slice(2)).toEqual([
    "--runner=pooling",
  ]);
});

test.for(["gateway", "engine", "engine-acme", "valkey"])(
  "the %s takes the pod's values",
  (component) => {
    const { selector } = render(EVERYTHING)[`Deployment/kv-${component}`].spec;
    expect(podOf(render(EVERYTHING), component)).toMatchObject({
      metadata: { annotations: { team: "ai" }, labels: { team: "ai" } },
      spec: {
        affinity,
        serviceAccountName: "kv",
        priorityClassName: "serving",
        runtimeClassName: "nvidia",
        securityContext: { runAsUser: 1_000_650_000, runAsGroup: 0, fsGroup: 0 },
        initContainers: [{ name: "fetch", securityContext: { readOnlyRootFilesystem: true } }],
        topologySpreadConstraints: [{ topologyKey: "zone", labelSelector: selector }],
      },
    });
    expect(selector.matchLabels).not.toHaveProperty("team");
  },
);

test("keys in a Secret reach the gateway as a file, and Valkey keeps its data on a claim", () => {
  const objects = render({ keys: [], keysSecret: "kv-keys" });
  const { containers, volumes } = podOf(objects, "gateway").spec;
  expect(volumes).toContainEqual({ name: "keys", secret: { secretName: "kv-keys" } });
  const { mountPath } = containers[0].volumeMounts.find(({ name }) => name === "keys");
  const folder = scratchFolder({ "keys.yaml": dump(KEYS) });
  expect(
    configIn(objects, { mount: (text) => text.replace(mountPath, folder) }).keys,
  ).toMatchObject(KEYS);

  const valkey = podOf(objects, "valkey").spec;
  expect(valkey.containers[0].args.join(" ")).toContain("--dir /data --appendonly yes");
  expect(
    objects[`PersistentVolumeClaim/${valkey.volumes[0].persistentVolumeClaim.claimName}`],
  ).toBeDefined();
});

test("a batch policy turns on vLLM's priority queue, where the plugin makes that safe", () => {
  const policies = { app: {}, nightly: { priority: "batch" } };
  const extraEngines = {
    stock: { plugin: { enabled: false } },
    own: { args: ["--scheduling-policy=fcfs"] },
  };
  const objects = render({ extraConfig: { policies }, extraEngines });
  const hasFlag = ({ spec }) => spec.containers[0].args.includes("--scheduling-policy=priority");
  const components = ["engine", "engine-stock", "engine-own"];
  expect(components.filter((component) => hasFlag(podOf(objects, component)))).toEqual(["engine"]);
  expect(hasFlag(podOf(render(), "engine"))).toBe(false);
});

test("pods run as user 1000, unless the cluster is to choose", () => {
  const objects = render({ gateway: { runAsUser: "auto", runAsGroup: "auto" } });
  const contextOf = (component) => podOf(objects, component).spec.securityContext;
  for (const component of ["engine", "valkey"])
    expect(contextOf(component)).toMatchObject({
      runAsUser: 1000,
      runAsGroup: 1000,
      fsGroup: 1000,
    });
  expect(Object.keys(contextOf("gateway"))).toEqual([
    "runAsNonRoot",
    "fsGroupChangePolicy",
    "seccompProfile",
  ]);
});

test("an autoscaler takes over the count of its own Deployment, and of no further engine", () => {
  const objects = render(EVERYTHING);
  const targets = Object.values(objects)
    .filter(({ kind }) => kind === "HorizontalPodAutoscaler")
    .map(({ spec }) => spec.scaleTargetRef.name);
  expect(targets).toEqual(["kv-engine", "kv-gateway"]);
  for (const name of targets) expect(objects[`Deployment/${name}`].spec.replicas).toBeUndefined();
  expect(objects["Deployment/kv-engine-acme"].spec.replicas).toBe(1);
});

test("a gateway with a state folder never runs beside its successor", () => {
  const objects = render({ gateway: { replicas: 1 }, extraConfig: FOLDER });
  expect(objects["Deployment/kv-gateway"].spec.strategy).toEqual({ type: "Recreate" });
});

const peerIn = (namespace, matchLabels) => ({
  podSelector: { matchLabels },
  namespaceSelector: { matchLabels: { "kubernetes.io/metadata.name": namespace } },
});

test("a picker may read the metrics of its own model's engines, and only gateways may ask it", () => {
  const objects = render({ ...EVERYTHING, pickers: LLM_D.pickers });
  const { models } = configIn(objects);
  expect([models.chat.picker, models.small.picker]).toEqual([LLM_D.pickers.chat.url, undefined]);

  const picker = peerIn("llm-d", { app: "epp" });
  const peersOf = (component) => objects[`NetworkPolicy/kv-${component}`].spec.ingress[0].from;
  for (const component of ["engine", "engine-acme"])
    expect(peersOf(component)).toContainEqual(picker);
  for (const component of ["engine-small", "valkey"]) expect(peersOf(component)).toHaveLength(1);

  const gateways = peerIn("ai", objects["Service/kv-gateway"].spec.selector);
  expect(objects["NetworkPolicy/kv-picker-chat"]).toMatchObject({
    metadata: { namespace: "llm-d" },
    spec: {
      podSelector: picker.podSelector,
      ingress: [{ ports: [{ port: 9002 }], from: [gateways] }],
    },
  });
});

test("llm-d's decode and prefill pods are found one by one, and closed to strangers", () => {
  const objects = render(LLM_D);
  expect(configIn(objects).models.chat).toMatchObject({
    plugin: "required",
    picker: LLM_D.pickers.chat.url,
    urls: [
      { url: "http://kv-decode-chat.llm-d.svc.cluster.local:8000", dns: true },
      { url: "http://kv-prefill-chat.llm-d.svc.cluster.local:8200", dns: true, prefill: true },
    ],
  });

  const gateways = peerIn("ai", objects["Service/kv-gateway"].spec.selector);
  const { decode, prefill } = LLM_D.existingEngines.chat;
  for (const [role, { matchLabels }, port] of [
    ["decode", decode, 8000],
    ["prefill", prefill, 8200],
  ]) {
    expect(objects[`Service/kv-${role}-chat`]).toMatchObject({
      metadata: { namespace: "llm-d" },
      spec: { clusterIP: "None", selector: matchLabels },
    });
    expect(objects[`NetworkPolicy/kv-${role}-chat`].spec).toEqual({
      podSelector: { matchLabels },
      policyTypes: ["Ingress"],
      ingress: [
        { ports: [{ port }], from: [gateways, peerIn("llm-d", { app: "epp" })] },
        { from: [peerIn("llm-d", decode.matchLabels), peerIn("llm-d", prefill.matchLabels)] },
      ],
    });
  }
});

const FOLDER = { state: "/var/lib/kvfence/state" };
const SCALED = { autoscaling: { enabled: true } };

test.for([
  [{ extraConfig: FOLDER }, "only one of the gateways"],
  [{ extraConfig: FOLDER, gateway: { replicas: null } }, "only one of the gateways"],
  [{ extraConfig: FOLDER, gateway: { replicas: 1, ...SCALED } }, "only one of the gateways"],
  [{ gateway: { autoscaling: { enabled: true, maxReplicas: 1 } } }, "maxReplicas of at least 2"],
  [{ gateway: { ...SCALED, resources: { requests: { cpu: null } } } }, "resources.requests.cpu"],
  [{ engine: SCALED }, "needs autoscaling.metrics"],
  [{ gateway: { runAsUser: 0 } }, "runAsUser"],
  [{ engine: { podLabels: { "app.kubernetes.io/component": "gateway" } } }, "in its podLabels"],
  [{ pickers: { caht: LLM_D.pickers.chat } }, "names no model"],
  [{ extraConfig: { models: { chat: { picker: "grpc://epp:9002" } } } }, "to pickers.chat"],
  [{ existingEngines: LLM_D.existingEngines }, "both serve chat"],
  [
    {
      existingEngines: {
        big: { ...LLM_D.existingEngines.chat, decode: { matchLabels: { app: "vllm" } } },
      },
    },
    "both decode and prefill",
  ],
  [{ keys: [] }, "set keys"],
  [{ keys: [{ key: "in-the-clear", tenant: "acme" }] }, "readable in a ConfigMap"],
  [{ extraConfig: { secret: "in-the-clear" } }, "readable in a ConfigMap"],
  [{ extraConfig: WITH_TOOLS.extraConfig }, "set networkPolicy.mcpServers"],
  [
    {
      ...WITH_TOOLS,
      extraConfig: { mcpServers: { office: { ...OFFICE, headers: { a: "clear" } } } },
    },
    "readable in a ConfigMap",
  ],
  [{ engine: { enabled: false } }, "set extraConfig.models"],
  [{ gateway: { replica: 3 } }, "replica"],
  [{ extraEngines: { small: { modle: "a/b" } } }, "modle"],
  [{ ingres: {} }, "ingres"],
  [{ ingress: { enabled: true } }, "set ingress.host"],
  [{ extraEngines: { acme: { name: "chat", model: "a/b" } } }, "the same model"],
  [{ engine: { hostCacheGib: 8, plugin: { enabled: false } } }, "needs plugin.enabled"],
  [
    { engine: { hostCacheGib: 8, args: ["--kv-offloading-backend=lmcache"] } },
    "so remove --kv-off",
  ],
  [
    { engine: { hostCacheGib: 8, extraEnv: [{ name: "VLLM_USE_SIMPLE_KV_OFFLOAD", value: "1" }] } },
    "cannot fence that connector",
  ],
  [{ engine: { hostCacheGib: 8, resources: { requests: { memory: "24GB" } } } }, "like 24Gi"],
])("the values %j are refused", ([values, message]) => {
  expect(() => render(values)).toThrow(message);
});

// @module-tag outside
import { expect, test } from "vitest";
import { startApiServer } from "../../testing/api-server.ts";
import { chartWith, EVERYTHING, LLM_D, WITH_TOOLS } from "../../testing/chart.ts";

const DEPLOYMENTS = "/apis/apps/v1/namespaces/ai/deployments";
const RESTRICTED = { "pod-security.kubernetes.io/enforce": "restricted" };

async function prepare({ call }) {
  for (const name of ["ai", "tools", "llm-d"])
    await call("POST", "/api/v1/namespaces", { metadata: { name, labels: RESTRICTED } });
  // A cluster's controllers would make this one.
  await call("POST", "/api/v1/namespaces/ai/serviceaccounts", { metadata: { name: "default" } });
  const priority = { metadata: { name: "serving" }, value: 1000 };
  await call("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", priority);
  const runtime = { metadata: { name: "nvidia" }, handler: "nvidia" };
  await call("POST", "/apis/node.k8s.io/v1/runtimeclasses", runtime);
}

test("a real API server takes the chart, its upgrades, and its pods as restricted", async (context) => {
  const cluster = await startApiServer(context);
  const { call } = cluster;
  await prepare(cluster);
  const release = (verb, values) =>
    cluster.helm([verb, "kv", "--namespace=ai", ...chartWith(values)]);

  /** Submits a pod of each Deployment, as its controller would, and gives their counts by name. */
  async function admitPods() {
    const { items } = await call("GET", DEPLOYMENTS);
    for (const { metadata, spec } of items) {
      const pod = {
        ...spec.template,
        metadata: { ...spec.template.metadata, name: metadata.name },
      };
      await call("POST", "/api/v1/namespaces/ai/pods?dryRun=All", pod);
    }
    return Object.fromEntries(items.map(({ metadata, spec }) => [metadata.name, spec.replicas]));
  }

  await release("install", { engine: { replicas: 5 } });
  expect(await admitPods()).toEqual({ "kv-engine": 5, "kv-gateway": 2, "kv-valkey": 1 });

  // This turns on the autoscalers, which must find the pods that were running.
  const everything = { ...EVERYTHING, ...WITH_TOOLS, keysSecret: "kv-keys" };
  await release("upgrade", everything);
  expect(await admitPods()).toMatchObject({ "kv-engine": 5, "kv-gateway": 2, "kv-engine-acme": 1 });
  const scalers = await call("GET", "/apis/autoscaling/v2/namespaces/ai/horizontalpodautoscalers");
  expect(scalers.items).toHaveLength(2);

  // An upgrade leaves the count as the autoscaler set it.
  const scale = await call("GET", `${DEPLOYMENTS}/kv-gateway/scale`);
  await call("PUT", `${DEPLOYMENTS}/kv-gateway/scale`, { ...scale, spec: { replicas: 7 } });
  const gateway = { autoscaling: { enabled: true } };
  await release("upgrade", { ...LLM_D, gateway });
  expect(await admitPods()).toEqual({ "kv-gateway": 7, "kv-valkey": 1 });
  const policies = await call("GET", "/apis/networking.k8s.io/v1/namespaces/llm-d/networkpolicies");
  expect(policies.items.map(({ metadata }) => metadata.name)).toEqual([
    "kv-decode-chat",
    "kv-picker-chat",
    "kv-prefill-chat",
  ]);

  // The checks above can fail: the server refuses a container that keeps its capabilities, and a misspelt field.
  const initContainers = [{ name: "lax", image: "a", securityContext: { runAsUser: 1 } }];
  await release("upgrade", { ...LLM_D, gateway: { ...gateway, initContainers } });
  await expect(admitPods()).rejects.toThrow('violates PodSecurity "restricted');
  const misspelt = { ...LLM_D, gateway: { ...gateway, affinity: { nodeAfinity: {} } } };
  await expect(release("upgrade", misspelt)).rejects.toThrow("nodeAfinity");
});

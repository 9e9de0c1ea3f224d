// @module-tag outside
// With no container engine, each pod's command runs as a process. vLLM is a double.
import { expect, test } from "vitest";
import { packageFile } from "../../proto/support/package-files.ts";
import { ALICE_KEY, podOf, render, secretEntry } from "../../testing/chart.ts";
import { startFakeEngine } from "../../testing/engines/fake-engine.ts";
import { FakePlugin } from "../../testing/engines/fake-plugin.ts";
import { startLoopbackHost } from "../../testing/loopback-host.ts";
import { needProgram } from "../../testing/prerequisites.ts";
import { scratchFolder } from "../../testing/scratch.ts";

/** What deploy/Dockerfile's ENTRYPOINT runs. */
const ENTRYPOINT = [process.execPath, packageFile("#cli")];

/** Does a kubelet's part: fills in secrets and `$(NAME)`, and puts a folder for each volume. */
function startPod(host, objects, component) {
  const { containers, volumes } = podOf(objects, component).spec;
  const [{ command = ENTRYPOINT, args, env, volumeMounts }] = containers;
  const variables = Object.fromEntries(
    env.map(({ name, valueFrom }) => [name, secretEntry(valueFrom.secretKeyRef.key)]),
  );
  const expand = (word) => word.replace(/\$\((\w+)\)/g, (_, name) => variables[name]);
  const mount = (word) => {
    const found = volumeMounts.find(({ mountPath }) => word.startsWith(mountPath));
    if (!found) return word;
    const { configMap } = volumes.find(({ name }) => name === found.name);
    return word.replace(
      found.mountPath,
      scratchFolder(objects[`ConfigMap/${configMap?.name}`]?.data),
    );
  };
  return host.start([...command, ...args.map(expand).map(mount)], variables);
}

test("the rendered gateway and Valkey answer a caller, and count its usage", async (context) => {
  for (const program of ["helm", "valkey-server", "curl"]) needProgram(context, program);
  const objects = render();
  const serviceNames = Object.values(objects)
    .filter(({ kind }) => kind === "Service")
    .map(({ metadata }) => `${metadata.name}.${metadata.namespace}.svc.cluster.local`);
  const host = await startLoopbackHost(context, serviceNames);
  const engine = await startFakeEngine({ plugin: new FakePlugin() });
  await host.admit(engine.url, objects["Service/kv-engine"].spec.ports[0].port);
  startPod(host, objects, "valkey");

  const [{ ports, readinessProbe }] = podOf(objects, "gateway").spec.containers;
  const urlOf = (portName, path) => {
    const { containerPort } = ports.find(({ name }) => name === portName);
    return `http://kv-gateway.ai.svc.cluster.local:${containerPort}${path}`;
  };
  const as = (key) => ({ authorization: `Bearer ${key}` });
  const { output } = startPod(host, objects, "gateway");
  const url = urlOf(readinessProbe.httpGet.port, readinessProbe.httpGet.path);
  const readiness = async () => (await host.request(url)).status === 200 || output();
  await expect.poll(readiness, { interval: 250 }).toBe(true);

  const body = { model: "chat", messages: [{ role: "user", content: "Hello from a pod" }] };
  const chatAs = (key) =>
    host.request(urlOf("api", "/v1/chat/completions"), { method: "POST", headers: as(key), body });
  expect(await chatAs(ALICE_KEY)).toMatchObject({
    status: 200,
    text: expect.stringContaining("choices"),
  });
  expect((await chatAs("a-key-that-nobody-has")).status).toBe(401);
  expect(engine.requestsWith("Hello from a pod")).toMatchObject([
    { headers: as(secretEntry("engine-key")), body: { model: "Qwen/Qwen3-8B" } },
  ]);

  const usage = () =>
    host.request(urlOf("admin", "/admin/usage"), { headers: as(secretEntry("admin-key")) });
  await expect.poll(async () => (await usage()).text, { interval: 250 }).toContain('"requests":1');
});

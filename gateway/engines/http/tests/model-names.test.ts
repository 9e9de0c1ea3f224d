// @module-tag slow
// The engine is a double that refuses an unknown name, in the words of vLLM or llama.cpp's router.

import { expect, test } from "vitest";
import { modelsAt, startFakeEngine } from "../../../../testing/engines/fake-engine.ts";
import { configOf, gatewayForTest, say } from "../../../../testing/gateway.ts";
import { assessDeployment } from "../../../commands/doctor/doctor.ts";

const SERVED = "org/secret-model";

function engineThat(refuse, settings) {
  function intercept({ route, url, body }, response) {
    if (route === "/models") return response.end(JSON.stringify({ data: [{ id: SERVED }] }));
    const name = body?.model ?? new URL(url, "http://engine").searchParams.get("model") ?? SERVED;
    return name !== SERVED && refuse(response, name);
  }
  return startFakeEngine({ intercept, ...settings });
}

const asVllm = (response, name) =>
  response.writeHead(404).end(`The model \`${name}\` does not exist.`);
const asRouter = (response, name) => response.writeHead(400).end(`model '${name}' not found`);

async function findingsOf(models) {
  return (await assessDeployment(configOf({ models }))).models[0].replicas[0].findings;
}

test.each([
  ["vllm", asVllm, {}],
  ["vllm", asVllm, { upstreamModel: "wrong", verify: false }],
  ["llamacpp", asRouter, {}],
])(
  "the operator is told the engine's names, and callers are not: %s %#",
  async (kind, refuse, entry) => {
    const engine = await engineThat(refuse);
    const models = modelsAt(kind, [engine.url], entry);
    const findings = await findingsOf(models);
    expect(findings).toEqual([
      expect.objectContaining({
        severity: "error",
        problem: expect.stringContaining(`It serves "${SERVED}"`),
      }),
    ]);
    expect(JSON.stringify(findings)).toContain("Set the entry's upstreamModel");

    const gateway = await gatewayForTest({ models });
    const response = await gateway.post("alice", { messages: say("Hello") });
    expect(response.ok).toBe(false);
    expect(await response.text()).not.toContain(SERVED);
    expect(gateway.logs.filter((line) => JSON.stringify(line).includes(SERVED))).toHaveLength(1);
  },
);

test("the name is not blamed on an engine that answers to any", async () => {
  const engine = await engineThat(() => false, { canRender: false, honoursSalt: false });
  const findings = JSON.stringify(await findingsOf(modelsAt("sglang", [engine.url])));
  expect(findings).toContain("no route that tokenizes");
  expect(findings).not.toContain(SERVED);
});

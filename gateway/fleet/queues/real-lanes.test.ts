// @module-tag outside
import { expect, test } from "vitest";
import { ENGINE_KEY, startLlamaServer } from "../../../testing/engines/llama-server.ts";
import { configOf, freshText, gatewayForTest, say } from "../../../testing/gateway.ts";
import { assessDeployment } from "../../commands/doctor/doctor.ts";

const modelsAt = ({ url }) => ({
  m: {
    engine: "llamacpp",
    urls: [url],
    apiKey: ENGINE_KEY,
    lanes: ["acme", "globex"],
    lanePacing: { maxPromptTokens: 400 },
  },
});

test("on llama.cpp, a lane keeps its hits and its counts, and waits as the log says", async (context) => {
  const gateway = await gatewayForTest({ models: modelsAt(await startLlamaServer(context)) });
  const { eachLane } = gateway.logs.find(({ msg }) => msg.startsWith("measured what"));
  const messages = say(freshText(300));
  await gateway.chat("alice", messages);
  const startedMs = performance.now();
  const again = await gateway.chat("alice", messages);
  expect(performance.now() - startedMs).toBeGreaterThan(eachLane.firstTokenMs);
  expect(again.cached).toBeGreaterThan(150);

  const tooLong = await gateway.post("zoe", { messages: say(freshText(2000)) });
  expect((await tooLong.json()).error.code).toBe("context_length_exceeded");
});

test("slots that share a context cannot keep lanes, and doctor says what would", async (context) => {
  const models = modelsAt(await startLlamaServer(context, { onlyFlags: ["--ctx-size", "4096"] }));
  const report = JSON.stringify(await assessDeployment(configOf({ models })));
  expect(report).toContain("--parallel 2 or more");
});

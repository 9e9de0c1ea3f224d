import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { gatewayForTest, keyOf, say } from "../../testing/gateway.ts";
import { scratchFolder } from "../../testing/scratch.ts";

test("each request has one line, with cancelled work counted and none of the caller's text", async () => {
  const decisionLog = join(scratchFolder(), "logs", "decisions.jsonl");
  const gateway = await gatewayForTest({ decisionLog });
  const text = () => readFileSync(decisionLog, "utf8");
  const lines = () =>
    text()
      .split("\n")
      .slice(0, -1)
      .map((line) => JSON.parse(line));

  const messages = say("PRIVATE ".repeat(20));
  const { headers, prompt } = await gateway.chat("alice", messages, { cache_salt: "PRIVATE" });
  await gateway.post("alice", { messages, model: "PRIVATE" });
  await gateway.post("nobody", { messages });
  const hangUp = new AbortController();
  await gateway.post("bob", { messages, stream: true }, { signal: hangUp.signal });
  hangUp.abort();

  await expect.poll(lines).toMatchObject([
    {
      id: headers.get("x-request-id"),
      tenant: "acme",
      user: "alice",
      policies: ["default"],
      model: "m",
      scope: "user",
      outcome: "ok",
      tokens: { prompt, cached: 0, output: 1, isEstimate: false },
    },
    { user: "alice", outcome: "model_not_found" },
    { outcome: "invalid_api_key" },
    { user: "bob", outcome: "client_closed", tokens: { isEstimate: true } },
  ]);
  expect(lines()[3].tokens.output).toBeGreaterThan(0);
  expect(text()).not.toMatch(new RegExp(`PRIVATE|${keyOf("")}`));
});

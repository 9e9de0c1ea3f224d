import { expect, onTestFinished, test, vi } from "vitest";
import { configOf, say } from "../../testing/gateway.ts";
import { listenForSamples } from "./sample-listener.ts";

test("agents' requests are answered and noted, and no page's or malformed one is", async () => {
  const said = vi.spyOn(console, "error").mockImplementation(() => {});
  onTestFinished(() => said.mockRestore());
  const samples = listenForSamples({ host: "127.0.0.1", port: 0 }, 2, configOf({}).limits);
  const [url] = await vi.waitFor(() => said.mock.calls[0][0].match(/http:\/\/[\d.]+:\d+/), 30_000);
  const post = (path, fields, headers) => {
    const body = JSON.stringify({ model: "m", max_tokens: 1, ...fields });
    return fetch(`${url}${path}`, { method: "POST", body, headers });
  };

  const fromPage = await post("/v1/messages", { messages: say("page") }, { origin: "https://a.b" });
  expect([fromPage.status, (await fromPage.json()).type]).toEqual([404, "error"]);
  expect((await post("/v1/embeddings", { input: "a" })).status).toBe(404);
  const malformed = await post("/v1/chat/completions", { messages: 1 });
  expect([malformed.status, (await malformed.json()).error.param]).toEqual([400, "messages"]);

  const whole = await post("/chat/completions/", { messages: say("one") });
  expect((await whole.json()).choices[0].message.content).toContain("noted");
  const streamed = await post("/v1/messages?beta=true", { messages: say("two"), stream: true });
  expect(await streamed.text()).toContain("message_stop");
  expect((await samples).map(({ input }) => input.messages[0].content)).toEqual(["one", "two"]);
});

import { expect, test } from "vitest";
import { serveHttp } from "../../testing/http-server.ts";
import { AuditClient } from "./client.ts";

test("a salt that the server echoes is not recorded, and its counters are", async () => {
  const { url } = await serveHttp((request, response) => {
    response.setHeader("x-cache-salt", request.headers["x-cache-salt"]);
    const choices = [{ message: { content: "Hi." }, finish_reason: "stop" }];
    response.end(JSON.stringify({ choices, prompt_cache_key: "8675309", cached: 16 }));
  });
  const settings = { url, model: "m", api: "chat", secretIn: "user", isStreamed: false };
  const client = new AuditClient(settings, new AbortController().signal);
  const sender = {
    key: "k",
    body: { prompt_cache_key: "8675309" },
    headers: { "x-cache-salt": "5551234f" },
  };
  const values = await client.send(sender, "A secret.");
  await client.close();
  expect(Object.entries(values).filter(([name]) => !name.startsWith("time_to"))).toEqual([
    ["reply.cached", 16],
  ]);
});

import { expect, test } from "vitest";
import { startBrowser } from "../../../testing/browser.ts";
import { modelsAt, startFakeEngine } from "../../../testing/engines/fake-engine.ts";
import { configOf, gatewayForTest, keyOf, say } from "../../../testing/gateway.ts";
import { serveHttp } from "../../../testing/http-server.ts";
import { OUTSIDE } from "../../../testing/prerequisites.ts";

test(
  "a page of a listed origin can read a reply and its headers, and another cannot",
  OUTSIDE,
  async (context) => {
    const site = () => serveHttp((_, response) => response.end("<!doctype html>"));
    const [listed, other, engine] = [await site(), await site(), await startFakeEngine()];
    const gateway = await gatewayForTest({
      models: modelsAt("vllm", [engine.url]),
      cors: { origins: [listed.url] },
    });
    const page = await (await startBrowser(context)).newPage();
    const request = {
      method: "POST",
      headers: {
        authorization: `Bearer ${keyOf("alice")}`,
        "content-type": "application/json",
        "x-stainless-lang": "js",
      },
      body: JSON.stringify({ model: "m", messages: say("Hello"), stream: true }),
    };
    const scopeSeenFrom = async ({ url }) => {
      await page.goto(url);
      return page.evaluate(
        ([target, options]) =>
          fetch(target, options).then(
            ({ headers }) => headers.get("kvfence-scope"),
            () => "blocked",
          ),
        [`${gateway.url}/v1/chat/completions`, request],
      );
    };
    expect([await scopeSeenFrom(listed), await scopeSeenFrom(other)]).toEqual(["user", "blocked"]);
  },
);

test.each(["*", "https://app.example.com/", "null"])("the origin %s is a mistake", (origin) => {
  expect(() => configOf({ cors: { origins: [origin] } })).toThrow("expected an origin");
});

// @module-tag slow
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { auditOfLoneGuess, leaksIn } from "../../testing/audit.ts";
import { delta, sse } from "../../testing/engines/fake-engine.ts";
import { gatewayForTest } from "../../testing/gateway.ts";
import { serveHttp } from "../../testing/http-server.ts";

const CACHED = "reply.usage.prompt_tokens_details.cached_tokens";

test.each([true, false])(
  "scope shared with padding is bounded while it really hits, streamed: %s",
  async (stream) => {
    // On a busy machine a miss could not meet a fixed deadline, and nothing would be reused.
    const padding = { auto: true, tokenIntervalMs: 10 };
    const gateway = await gatewayForTest({ policies: { default: { scope: "shared", padding } } });
    const result = await auditOfLoneGuess(gateway.url, { stream, promptTokens: 200 });
    expect(result.verdict).toBe("bounded");
    expect(await gateway.metric("tokens_total", "cached")).toBeGreaterThan(30 * 180);
  },
);

// Padding is broken here in a server of the test's own, since the gateway has no switch for it.
describe("broken padding is caught", () => {
  async function paddedServer(flaw) {
    const seen = new Set();
    return serveHttp(async (request, response) => {
      const prefix = (await json(request)).messages[0].content.slice(0, 200);
      const isHit = seen.has(prefix);
      seen.add(prefix);
      const deadline = sleep(40);
      await sleep(isHit ? 2 : 25);
      const engineDone = sleep(35);
      if (flaw === "headers sent early") response.flushHeaders();
      await deadline;
      response.write(sse(delta({ content: "a" })));
      await (flaw === "only the first token held" ? engineDone : sleep(5));
      const usage =
        flaw === "counters left in"
          ? { prompt_tokens_details: { cached_tokens: isHit ? 99 : 0 } }
          : null;
      response.end(sse({ ...delta({ content: "b" }, "stop"), usage }));
    });
  }

  test.each([
    ["headers sent early", "time_to_headers"],
    ["only the first token held", "time_to_last_byte"],
    ["counters left in", CACHED],
  ])("%s", async (flaw, observable) => {
    const result = await auditOfLoneGuess((await paddedServer(flaw)).url);
    expect(result.verdict).toBe("leak");
    expect(leaksIn(result)).toContain(observable);
  });
});

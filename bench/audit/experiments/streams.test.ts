import { join } from "node:path";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { delta, sse } from "../../../testing/engines/fake-engine.ts";
import { user } from "../../../testing/gateway.ts";
import { serveHttp } from "../../../testing/http-server.ts";
import { scratchFolder } from "../../../testing/scratch.ts";
import { analyse } from "../analysis.ts";
import { AuditClient } from "../client.ts";
import { comparisonsOf } from "../plan.ts";
import { settingsOf } from "../settings.ts";
import { bystander, contention } from "./streams.ts";

const settingsWith = (flags) => {
  const given = { url: "http://127.0.0.1:1", model: "m", victimKey: "v", probeKey: ["p"] };
  return settingsOf({ ...given, promptTokens: 20, stream: true, samples: 30, ...flags }, {});
};

test.each([
  ["bystander", (client, probe) => bystander(client, probe, "activity", "hit")],
  ["contention", (client, probe) => contention(client, probe, "A guess.")],
])("%s acts before a delayed stream shows", async (_, trial) => {
  async function actsUnseen(expectDelayed, delay) {
    let [isShown, wasShown] = [false, undefined];
    let onRequest;
    const requested = new Promise((resolve) => {
      onRequest = resolve;
    });
    // A double for lanes on an HTTP engine, which holds a stream that its engine is running.
    const { url } = await serveHttp(async (request, response) => {
      if ((await json(request)).max_tokens === 128) {
        await Promise.race([requested, sleep(delay, undefined, { ref: false })]);
        isShown = true;
      } else {
        wasShown ??= isShown;
        onRequest();
      }
      response.end(sse(delta({ content: "a" }, "stop")));
    });
    const settings = settingsWith({ url, expectDelayed });
    const client = new AuditClient(settings, new AbortController().signal);
    await trial(client, settings.probes[0]);
    await client.close();
    return !wasShown;
  }
  expect([await actsUnseen(false, 60), await actsUnseen(true, 60_000)]).toEqual([false, true]);
});

test.each([
  [false, "inconclusive", "failed", "failed"],
  [true, "bounded", "waived", "waived"],
])("a stream that feels nothing, with delay expected: %s, is %s", (expectDelayed, ...expected) => {
  const settings = settingsWith({ expectDelayed, experiment: ["bystander"] });
  const comparisons = comparisonsOf(settings);
  const trials = comparisons.flatMap(({ kind, trialsPerArm }, comparison) =>
    Array.from({ length: 2 * trialsPerArm }, (_, index) => {
      const arm = index % 2 ? "hit" : "miss";
      const values = {
        time_to_last_byte: 5,
        "reply.cached": +(kind === "control" && arm === "hit"),
      };
      return { comparison, arm, pair: index >> 1, values };
    }),
  );
  const { experiments, control } = analyse({ header: { ...settings, comparisons }, trials });
  expect(experiments.map((one) => [one.verdict, one.control.status, control.timing])).toEqual(
    Array(3).fill(expected),
  );
});

test.each([
  [{ engine: "vllm", urls: ["http://127.0.0.1:1"], lanes: ["acme"] }, true],
  [{ engine: "vllm", urls: ["http://127.0.0.1:1"] }, false],
  [{ engine: "embedded", source: "tiny", lanes: ["acme"] }, false],
])("under a config with %j, delay is expected: %s", (m, expectsDelay) => {
  const text = JSON.stringify({ models: { m }, keys: [user("alice"), user("bob")] });
  const config = join(scratchFolder({ config: text }), "config");
  expect(settingsWith({ config, victimKey: undefined, probeKey: [] })).toMatchObject({
    expectsDelay,
  });
});

// @module-tag heavy
// Real llama.cpp on its default settings, whose slots share one context.
import { expect, test } from "vitest";
import { freshText } from "../../../../proto/support/filler-text.ts";
import { ENGINE_KEY, startLlamaServer } from "../../../../testing/engines/llama-server.ts";
import { gatewayForTest, say } from "../../../../testing/gateway.ts";
import { countsOf, endingOf, times } from "../../../../testing/load.ts";
import { scratchFolder } from "../../../../testing/scratch.ts";
import { serveGateway, writeConfig } from "../../../../testing/served-gateway.ts";
import { startValkey } from "../../../../testing/valkey.ts";

const ENDLESS = { max_tokens: 1000, logit_bias: { 0: -100, 2: -100 }, stream: true };

async function entryOn(context) {
  const { url } = await startLlamaServer(context, { onlyFlags: ["--ctx-size", "2048"] });
  return { engine: "llamacpp", urls: [url], apiKey: ENGINE_KEY };
}

const serve = (state, m) => serveGateway(writeConfig(scratchFolder(), { state, models: { m } }));
const postStream = (gateway) =>
  gateway.post("alice", { messages: say(freshText(280)), ...ENDLESS });
const postLong = (gateway, model = "m") =>
  gateway.post("zoe", { model, messages: say(freshText(1780)), max_tokens: 1 });

/** How a stream ends, and a long prompt that is sent while it runs. */
async function outcomesOf(streaming, other, model) {
  const stream = await postStream(streaming);
  const endings = await Promise.all([endingOf(stream), endingOf(postLong(other, model))]);
  return endings.map(({ outcome }) => outcome);
}

test.for(["a folder", "Valkey"])(
  "gateways that share %s keep each other's requests from overflowing the context",
  async (kind, context) => {
    const entry = await entryOn(context);
    const state = kind === "Valkey" ? (await startValkey(context)).url : scratchFolder();
    const first = await serve(state, entry);
    const second = await serve(state, { ...entry, urls: [`${entry.urls[0]}/v1`] });
    expect(await outcomesOf(first, second)).toEqual(["ok", "ok"]);

    const together = times(8, (index) => endingOf(postLong([first, second][index % 2])));
    const endings = await Promise.all(together);
    expect(countsOf(endings.map(({ outcome }) => outcome))).toEqual({ ok: 8 });

    await postStream(first);
    await first.kill();
    expect((await endingOf(postLong(second))).outcome).toBe("ok");
  },
);

test("gateways that share no store do overflow it", async (context) => {
  const models = { m: await entryOn(context) };
  const [first, second] = [await gatewayForTest({ models }), await gatewayForTest({ models })];
  expect((await outcomesOf(first, second))[0]).toBe("engine_failed");
});

test("two models on one server share its room, though one of them is not verified", async (context) => {
  const m = await entryOn(context);
  const gateway = await gatewayForTest({
    models: { m, twin: m, trusted: { ...m, verify: false } },
  });
  for (const model of ["twin", "trusted"]) {
    expect(await outcomesOf(gateway, gateway, model)).toEqual(["ok", "ok"]);
  }
});

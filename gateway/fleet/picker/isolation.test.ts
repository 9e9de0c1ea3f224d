// Each test runs on a double, and on llm-d's own picker where KVFENCE_TEST_LLM_D names its folder.
import { describe, expect, test, vi } from "vitest";
import { inParallel } from "../../../bench/in-parallel.ts";
import { freshText, keyOf, SECRET, say, under } from "../../../testing/gateway.ts";
import { startFakePicker } from "../../../testing/picker/fake-picker.ts";
import { CUE, fleetWith } from "../../../testing/picker/pods.ts";
import { needLlmD, startRealPicker } from "../../../testing/picker/real-picker.ts";
import { OUTSIDE } from "../../../testing/prerequisites.ts";
import { SLOW } from "../../../testing/slow.ts";
import { PickerClient } from "./client.ts";

const TRIALS = 40;
const plainPods = (count) => Array(count).fill({});
const repeat = (count, ...rest) => inParallel(Array(count).keys(), ...rest);

describe.each([
  ["a double", SLOW, startFakePicker, () => {}],
  ["llm-d's picker", OUTSIDE, startRealPicker, needLlmD],
])("with %s", (_name, tags, startPicker, need) => {
  test("only what passed is served, and the picker reads nothing", tags, async (context) => {
    need(context);
    // The last is another rank of the first pod. A subset cannot leave it out.
    const leaky = { honoursSalt: false };
    const settings = [{}, {}, leaky, { ...leaky, host: "127.0.0.2" }];
    const support = `The handbook ${freshText(300)}`;
    const config = { publicPrompts: { support: { text: support } } };
    const { pods, picker, gateway, picks } = await fleetWith(startPicker, settings, {}, config);
    const [secret, salt] = [freshText(200), freshText(30)];
    const tools = [{ type: "function", function: { name: "payroll_export" } }];
    await repeat(TRIALS, 4, (index) => {
      const text = `${freshText(400)} ${CUE} ${secret}`;
      const fields = { cache_salt: salt, user: "an-end-user", ...(index % 4 === 0 && { tools }) };
      return gateway.chat("alice", index % 2 ? under(support, text) : say(text), fields);
    });

    const served = pods.map((pod) => pod.requestsWith(CUE).length);
    const [picked, unfit] = [await picks("picked"), await picks("unfit")];
    await context.annotate(`served ${served}; ${picked} followed, ${unfit} named the other rank`);
    expect(served.slice(2)).toEqual([0, 0]);
    expect(picked + unfit).toBe(TRIALS);
    expect(Math.min(picked, unfit)).toBeGreaterThan(0);

    const sent = pods.flatMap((pod) => pod.requestsWith(CUE)).map(({ body }) => body);
    const salts = sent.map((body) => body.cache_salt);
    const markers = sent
      .filter(({ messages }) => messages[0].role === "system")
      .map(({ messages }) => messages[0].content.replace(support, "").trim());
    expect(markers.length).toBe(TRIALS / 2);
    const names = ["acme", "alice", "an-end-user", "payroll_export", keyOf("alice"), SECRET];
    const received = picker.receivedText();
    expect(received).toContain(pods[1].endpoint);
    expect(received).not.toContain(pods[2].endpoint);
    // Blinded letters may spell a short name by chance.
    const readable = received.replace(/[a-p]{32,}/g, "");
    expect(readable.length).toBeLessThan(received.length - TRIALS * 400);
    for (const text of names) expect(readable).not.toContain(text);
    for (const text of [CUE, secret, support, salt, ...salts, ...markers])
      expect(received).not.toContain(text.slice(-24));
  });

  test("a right guess follows its victim only without blinding", tags, async (context) => {
    need(context);
    const { gateway, picks } = await fleetWith(startPicker, plainPods(8), { verify: false });
    let text;
    async function trials() {
      const counts = { guess: 0, nextTurn: 0 };
      for (let trial = 0; trial < TRIALS; trial++) {
        text = `${freshText(3000)} ${CUE}`;
        const { text: home } = await gateway.chat("alice", say(text));
        if ((await gateway.chat("bob", say(text))).text === home) counts.guess++;
        const turns = [...say(text), { role: "assistant", content: home }, ...say("and then?")];
        if ((await gateway.chat("alice", turns)).text === home) counts.nextTurn++;
      }
      return counts;
    }

    const blinded = await trials();
    const { ask } = PickerClient.prototype;
    vi.spyOn(PickerClient.prototype, "ask").mockImplementation(function (question) {
      return ask.call(this, { ...question, prompt: Buffer.from(text) });
    });
    const plain = await trials();
    await context.annotate(`of ${TRIALS}: ${JSON.stringify({ blinded, plain })}`);
    expect(await picks("picked")).toBe(6 * TRIALS);
    expect([blinded.nextTurn, plain.guess]).toEqual([TRIALS, TRIALS]);
    // Chance gives 5, and more than 16 once in a million runs.
    expect(blinded.guess).toBeLessThanOrEqual(16);
  });

  test("stopping it under load fails no request", tags, async (context) => {
    need(context);
    const { picker, gateway, picks } = await fleetWith(startPicker, plainPods(4), {
      verify: false,
    });
    await repeat(200, 16, (index) => {
      if (index === 80) picker.stop();
      return gateway.chat("alice", say(`${CUE} ${index}`));
    });
    const [picked, away] = [await picks("picked"), await picks("away")];
    await context.annotate(`${picked} picked, then ${away} routed by the gateway`);
    expect(picked + away).toBe(200);
    expect(Math.min(picked, away)).toBeGreaterThan(60);
  });
});

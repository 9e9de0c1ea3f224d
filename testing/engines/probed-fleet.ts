// Real fleets of many gateways on a real store, in virtual time. The engine is a model, so that its
// work can be counted and it can be made to leak.
import { onTestFinished } from "vitest";
import { CALENDAR } from "../../gateway/core/calendar.ts";
import { sleep } from "../../gateway/core/clock.ts";
import { createLogger } from "../../gateway/core/log.ts";
import { httpEngine } from "../../gateway/engines/http/engine.ts";
import { Fleet } from "../../gateway/fleet/fleet.ts";
import { fleetContextOf, fleetInputsOf } from "../../gateway/server/deployment.ts";
import { openStore } from "../../gateway/state/open-store.ts";
import { freshText } from "../../proto/support/filler-text.ts";
import { configOf, SECRET } from "../gateway.ts";
import { ManualClock } from "../manual-clock.ts";
import { Wire } from "../simulation/wire.ts";
import { engineModel, renderBody } from "./engine-model.ts";

export const URL_OF_REPLICA = "http://127.0.0.1:1";
const PUBLIC_TEXT = freshText(500);
/** Sixteen of the probe's words. */
const BLOCK_CHARACTERS = 80;
const REQUEST_MS = 30;
const TOKEN = /<\|\w+\|>|[A-Za-z]+|\d|[^\w\s]+|\n/g;

function chatMl({ messages, tools }) {
  const toolText = tools ? `\n<tools>${JSON.stringify(tools)}</tools>` : "";
  const turns = messages.map(
    ({ role, content }, index) =>
      `<|im_start|>${role}\n${content}${index === 0 ? toolText : ""}<|im_end|>\n`,
  );
  return `${turns.join("")}<|im_start|>assistant\n`;
}

/** A vLLM that counts the tokens it computes, and with `remembersWords`, those that fill its tokenizer. */
function countingServer(clock, settings) {
  const server = { url: URL_OF_REPLICA, wires: new Set(), isReachable: true, requestIn() {} };
  Object.assign(server, { freshTokens: 0, filledWords: 0 });
  const intercept = async ({ route, body, headers }, response) => {
    if (engine.remembersWords && route === "/tokenize" && body.prompt?.length > 5000) {
      server.filledWords += body.prompt.split(" ").length;
      return response.end('{"tokens":[1]}') ?? true;
    }
    if (route !== "/completions" || headers["x-data-parallel-rank"] > 0) return false;
    await sleep(clock, REQUEST_MS);
    return false;
  };
  const engine = engineModel({ template: chatMl, blockLength: BLOCK_CHARACTERS, intercept });
  engine.compile = (body) => {
    const prompt = renderBody(chatMl, body);
    const mayRead = ({ salt }) => !engine.honoursSalt || salt === body.cache_salt;
    const matches = [
      ...engine.cache.matches(prompt, BLOCK_CHARACTERS, mayRead),
      ...(engine.plugin?.pinnedMatches(prompt, body, BLOCK_CHARACTERS) ?? []),
    ];
    const cached = Math.max(0, ...matches.map(({ length }) => length));
    server.freshTokens += prompt.slice(cached).match(TOKEN)?.length ?? 0;
  };
  return Object.assign(server, { engine: Object.assign(engine, settings) });
}

export function probedFleet(state, engineSettings = {}) {
  const clock = new ManualClock(Number.POSITIVE_INFINITY);
  const startMs = Date.now();
  // A spy would keep every one of its calls.
  CALENDAR.nowMs = () => startMs + clock.nowMs();
  const log = createLogger("silent");
  const server = countingServer(clock, engineSettings);
  const gateways = [];
  const storeCalls = new Set();

  /** No virtual time passes while the store works. */
  async function runUntil(isDone, limitMs) {
    const endMs = clock.nowMs() + limitMs;
    // The clock stops only where a timer is due.
    clock.after(limitMs, () => {});
    const isPaused = () => storeCalls.size > 0 || isDone();
    while (await clock.advanceUntil(isPaused, endMs - clock.nowMs())) {
      if (storeCalls.size === 0 && isDone()) return true;
      await Promise.allSettled(storeCalls);
    }
    return false;
  }

  /** While `gateway.hasStore` is false, its calls to the store fail. */
  function watched(records, gateway) {
    const call =
      (name) =>
      (...given) => {
        if (!gateway.hasStore) return Promise.reject(new Error("the store is away"));
        const work = records[name](...given).finally(() => storeCalls.delete(work));
        storeCalls.add(work);
        return work;
      };
    return { get: call("get"), put: call("put") };
  }

  async function add({ model, to = server, hasStore = true, ...changes } = {}) {
    const config = configOf({
      state,
      publicPrompts: { support: { text: PUBLIC_TEXT } },
      models: { m: { engine: "vllm", urls: [URL_OF_REPLICA], ...model } },
      ...changes,
    });
    const inputs = fleetInputsOf(config, SECRET, log, clock);
    const { histories } = inputs;
    const store = await openStore(config, log);
    const gateway = { hasStore, histories, bulletin: store.bulletin };
    histories.keepIn({ records: watched(store.records, gateway), bulletin: store.bulletin }, clock);
    const engineFor = (entry, name) => httpEngine(entry, name, () => new Wire(to));
    const fleet = new Fleet(config, fleetContextOf(inputs, config), engineFor);
    gateway.start = () => void fleet.start();
    gateway.replica = () => fleet.models.get("m").members.replicas[0];
    gateway.isReady = () => gateway.replica()?.isReady === true;
    gateway.close = async () => {
      gateways.splice(gateways.indexOf(gateway), 1);
      await finish(fleet.close().then(() => histories.close()));
      store.close();
    };
    gateways.push(gateway);
    return gateway;
  }

  async function finish(work) {
    let isDone = false;
    const ending = work.finally(() => {
      isDone = true;
    });
    await runUntil(() => isDone, 60_000);
    return ending;
  }

  /** Starts them together, and resolves when each has had its first round. */
  async function start(count = 1, options = {}) {
    const added = [];
    while (added.length < count) added.push(await add(options));
    for (const gateway of added) gateway.start();
    const isSettled = (gateway) => gateway.replica()?.standing.lastProbe !== undefined;
    const isDone = (gateway) =>
      gateway.isReady() || (isSettled(gateway) && gateway.replica().probeState === "leaks");
    await runUntil(() => added.every(isDone), 120_000);
    return added;
  }

  /** What the engine computes until `work` has ended. */
  async function costOf(work, at = server) {
    const before = at.freshTokens;
    await work();
    return at.freshTokens - before;
  }

  onTestFinished(async () => {
    for (const gateway of [...gateways]) await gateway.close();
    delete CALENDAR.nowMs;
  });
  const run = (durationMs) => runUntil(() => false, durationMs);
  const anotherServer = (settings) => countingServer(clock, settings);
  return { clock, server, add, start, run, runUntil, finish, costOf, anotherServer };
}

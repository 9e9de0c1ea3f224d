import { pino } from "pino";
import { serve } from "../../gateway/pipeline/lifecycle.ts";
import { callerRoutes } from "../../gateway/server/caller-routes.ts";
import { assemble, dismantle } from "../../gateway/server/deployment.ts";
import { MemoryStore } from "../../gateway/state/memory-store.ts";
import { configOf, keyOf, say } from "../gateway.ts";
import { ManualClock } from "../manual-clock.ts";
import { BatchingEngine } from "./batching-engine.ts";
import { Connection } from "./connection.ts";

const LONGEST_RUN_MS = 3_600_000;

/** Real gateways in front of one `BatchingEngine`, on a manual clock. */
export class PacedWorld {
  clock = new ManualClock(4);
  gateways = [];
  /** The outcomes that the gateways counted under `kvfence_padding_total`. */
  outcomes = [];
  #listeners = [];
  #startMs;

  static async start({ config, model, gatewayCount = 1, ...engine }) {
    const world = new PacedWorld();
    const settings = { order: "first come, first served", isHit: () => false, placeCount: 8 };
    world.engine = new BatchingEngine({ clock: world.clock, ...settings, ...engine });
    const models = { m: { engine: "vllm", urls: ["http://engine.invalid"], ...model } };
    const whole = configOf({ witness: false, models, ...config });
    while (world.gateways.length < gatewayCount) await world.#addGateway(whole);
    await world.clock.advance(1000);
    // From a round time, so that sums of times round alike in every run.
    world.#startMs = Math.ceil(world.clock.nowMs() / 1024) * 1024;
    await world.clock.advance(world.#startMs - world.clock.nowMs());
    return world;
  }

  /** Resolves with each request's status, scope, and the times of all that was written to it. */
  play(requests) {
    const replies = requests.map(
      (request) =>
        new Promise((resolve) =>
          this.clock.after(request.atMs, () => resolve(this.#send(request))),
        ),
    );
    return this.#finish(Promise.all(replies));
  }

  stop() {
    return this.#finish(Promise.all(this.gateways.map(({ deployment }) => dismantle(deployment))));
  }

  async #addGateway(config) {
    const { clock, engine } = this;
    const store = Object.assign(new MemoryStore(), { bulletin: this.#newBulletin() });
    const substitutes = { clock, engineFor: () => engine, store, random: () => 0.5 };
    const deployment = await assemble(config, pino({ level: "silent" }), substitutes);
    deployment.metrics.countPadding = (_model, outcome) => this.outcomes.push(outcome);
    this.gateways.push({ deployment, routes: callerRoutes(deployment) });
    await this.#finish(deployment.state.start().then(() => deployment.fleet.start()));
  }

  #newBulletin() {
    const bulletin = {
      isLive: true,
      listen: (topic, onMessage) => this.#listeners.push({ bulletin, topic, onMessage }),
      post: (topic, text) => {
        for (const other of this.#listeners) {
          if (other.bulletin === bulletin || other.topic !== topic) continue;
          this.clock.after(1, () => other.onMessage(text));
        }
      },
    };
    return bulletin;
  }

  async #send({ key, prompt, outputTokens = 1, gateway = 0, hangUpAfterMs }) {
    const { deployment, routes } = this.gateways[gateway];
    const body = { model: "m", messages: say(prompt), max_tokens: outputTokens, stream: true };
    const headers = { authorization: `Bearer ${keyOf(key)}` };
    const connection = new Connection({ headers, body }, deployment.limits, this.clock);
    const timesMs = [];
    for (const method of ["send", "stream", "end"]) {
      const write = connection.reply[method];
      connection.reply[method] = (...values) => {
        timesMs.push(Number((this.clock.nowMs() - this.#startMs).toFixed(3)));
        return write(...values);
      };
    }
    if (hangUpAfterMs !== undefined) this.clock.after(hangUpAfterMs, () => connection.hangUp());
    const endpoint = routes.find(({ path }) => path === "/v1/chat/completions");
    await serve(connection, endpoint, deployment);
    const scope = connection.reply.headers()["kvfence-scope"];
    return { status: connection.status, scope, timesMs };
  }

  async #finish(work) {
    let isDone = false;
    const ended = work.finally(() => {
      isDone = true;
    });
    await this.clock.advanceUntil(() => isDone, LONGEST_RUN_MS);
    if (!isDone) throw new Error("it never ended");
    return ended;
  }
}

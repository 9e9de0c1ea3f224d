import { serve } from "../../gateway/pipeline/lifecycle.ts";
import { adminRoutes } from "../../gateway/server/admin/routes.ts";
import { callerRoutes } from "../../gateway/server/caller-routes.ts";
import { assemble, dismantle } from "../../gateway/server/deployment.ts";
import { reload } from "../../gateway/server/reload.ts";
import { ADMIN_KEY, keyOf } from "../gateway.ts";
import { ManualClock } from "../manual-clock.ts";
import { bodyOf } from "./apis.ts";
import { SETUPS } from "./configs.ts";
import { Connection } from "./connection.ts";
import { promptOf, SimulatedEngine } from "./engine.ts";
import { UnreliableStore } from "./store.ts";

/** Whatever has not ended by then never will. */
const LONGEST_WAIT_MS = 30_000;

/** A real gateway among simulated clients, servers and store, with a record of what they saw. */
export class World {
  clock = new ManualClock();
  requests = [];
  purges = [];
  storeOutages = [];
  /** Those that a reload has dropped stay here, since they too must get everything back. */
  models = new Set();
  loads = new Set();
  internalErrors = [];
  peak = { running: 0, queued: 0, bytes: 0 };
  #openCount = 0;
  #schedule;
  #editions;
  #edition;
  #store;
  #routes;

  constructor(schedule) {
    const { clock, requests } = this;
    this.#schedule = schedule;
    this.#editions = SETUPS[schedule.setupIndex].editions;
    this.#edition = this.#editions[schedule.edition];
    this.#store = new UnreliableStore(clock, schedule.hasSharedRates);
    this.engine = new SimulatedEngine({ clock, requests, replicaStartMs: schedule.replicaStartMs });
  }

  /** `plant` may tamper with the gateway's parts before they start. */
  async start(plant) {
    const substitutes = {
      clock: this.clock,
      engineFor: () => this.engine,
      store: this.#store,
      random: Math.random,
    };
    const deployment = await assemble(this.#edition.config, this.#logger(), substitutes);
    const routes = [...callerRoutes(deployment), ...adminRoutes(deployment)];
    this.deployment = deployment;
    this.#routes = routes;
    plant?.({ ...deployment, routes });
    await this.#finish("starting", deployment.state.start());
    await this.#finish("starting", deployment.fleet.start());
  }

  /** Resolves when every step has been taken and every call has ended, or it is clear that one never will. */
  async play() {
    let stepsLeft = this.#schedule.steps.length;
    for (const step of this.#schedule.steps) {
      this.clock.after(step.atMs, () => {
        stepsLeft--;
        this[step.kind](step);
      });
    }
    await this.clock.advanceUntil(() => {
      this.#observe();
      return stepsLeft === 0 && this.#openCount === 0;
    }, LONGEST_WAIT_MS);
  }

  stop() {
    for (const { cancel } of this.storeOutages) cancel();
    this.#store.recover();
    return this.#finish("stopping", dismantle(this.deployment));
  }

  request(step) {
    const { clock, requests, engine } = this;
    const holder = this.#edition.holders.get(step.key);
    const request = { ...step, id: requests.length, holder, attemptCount: 0 };
    requests.push(request);
    const headers = { authorization: `Bearer ${keyOf(step.key)}`, "kvfence-session": step.session };
    const body = bodyOf(step, promptOf(request));
    const served = this.#post(request, step.path, { ...step, headers, body });
    const cancelHangUp =
      step.hangUpAfterMs === undefined
        ? undefined
        : clock.after(step.hangUpAfterMs, () => request.connection.hangUp());
    void served.then(() => {
      cancelHangUp?.();
      request.isLeftRunning = engine.replicas.some((each) => each.requests.includes(request));
    });
  }

  purge({ target }) {
    const purge = { target };
    this.purges.push(purge);
    const headers = { authorization: `Bearer ${ADMIN_KEY}` };
    void this.#post(purge, "/admin/purge", { headers, body: target });
  }

  reload({ edition }) {
    this.#edition = this.#editions[edition];
    reload(this.deployment, this.#editions[this.#schedule.edition].config, this.#edition.config);
  }

  serverOutage({ url, durationMs }) {
    this.engine.takeDown(url);
    this.clock.after(durationMs, () => this.engine.bringUp(url));
  }

  storeOutage({ fault, durationMs }) {
    const fromMs = this.clock.nowMs();
    this.#store.fail(fault);
    const cancel = this.clock.after(durationMs, () => this.#store.recover());
    this.storeOutages.push({ fromMs, untilMs: fromMs + durationMs, cancel });
  }

  /** Notes in `call` its connection, when it arrived and ended, and the gateway's record of it. */
  async #post(call, path, client) {
    const { deployment, clock } = this;
    const endpoint = this.#routes.find((route) => route.path === path);
    const record = (finished) => {
      call.failure = finished.failure;
      endpoint.record(finished);
    };
    call.connection = new Connection(client, deployment.limits, clock);
    call.arrivedMs = clock.nowMs();
    this.#openCount++;
    await serve(call.connection, { ...endpoint, record }, deployment).catch((error) =>
      this.internalErrors.push(error.stack),
    );
    call.endedMs = clock.nowMs();
    this.#openCount--;
  }

  #observe() {
    const { peak, deployment } = this;
    const { places, bytes } = deployment.resources;
    peak.running = Math.max(peak.running, places.runningCount);
    peak.queued = Math.max(peak.queued, places.queuedCount);
    peak.bytes = Math.max(peak.bytes, bytes.totalBytes);
    for (const model of deployment.fleet.models.values()) {
      this.models.add(model);
      for (const load of model.members.loads) this.loads.add(load);
    }
  }

  async #finish(activity, work) {
    let isDone = false;
    const ended = Promise.allSettled([work]).then(() => {
      isDone = true;
    });
    if (!(await this.clock.advanceUntil(() => isDone, LONGEST_WAIT_MS))) {
      throw new Error(`the gateway never finished ${activity}`);
    }
    await ended.then(() => work);
  }

  #logger() {
    const ignore = () => {};
    const error = (fields, message) => {
      if (message === "internal error") this.internalErrors.push(`${fields.name}${fields.stack}`);
    };
    const log = { debug: ignore, info: ignore, warn: ignore, flush: ignore, error };
    return Object.assign(log, { child: () => log });
  }
}

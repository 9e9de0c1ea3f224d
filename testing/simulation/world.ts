import { httpEngine } from "../../gateway/engines/http/engine.ts";
import { serve } from "../../gateway/pipeline/lifecycle.ts";
import { adminRoutes } from "../../gateway/server/admin/routes.ts";
import { callerRoutes } from "../../gateway/server/caller-routes.ts";
import { assemble, dismantle } from "../../gateway/server/deployment.ts";
import { reload } from "../../gateway/server/reload.ts";
import { ADMIN_KEY, keyOf } from "../gateway.ts";
import { ManualClock } from "../manual-clock.ts";
import { bodyOf } from "./apis.ts";
import { editionOf, SERVER_URLS } from "./configs.ts";
import { Connection } from "./connection.ts";
import { Server } from "./server.ts";
import { UnreliableStore } from "./store.ts";
import { Wire } from "./wire.ts";

/** Whatever has not ended by then never will. */
const LONGEST_WAIT_MS = 30_000;

/** A real gateway among simulated clients, servers and store, with a record of what they saw. */
export class World {
  clock = new ManualClock(Number.POSITIVE_INFINITY);
  /** These three are of the latest schedule alone. `Server` says what a prefill holds. */
  requests = [];
  purges = [];
  prefills = [];
  /** One for each replica that there has been. */
  wires = [];
  /** By name, when a plugin first served a caller of that model. */
  fencedSinceMs = new Map();
  storeOutages = [];
  /** Those that a reload has dropped stay here, since they too must get everything back. */
  models = new Set();
  loads = new Set();
  internalErrors = [];
  peak = { running: 0, queued: 0, bytes: 0 };
  #openCount = 0;
  #requestsById = [];
  #cancels = [];
  #edition;
  #store;
  #servers;
  #routes;

  constructor(setup) {
    const { clock } = this;
    this.setup = setup;
    this.#edition = editionOf(setup, setup.edition);
    this.#store = new UnreliableStore(clock, setup.hasSharedRates);
    const surroundings = {
      clock,
      after: (delayMs, task) => this.#after(delayMs, task),
      requestsById: this.#requestsById,
      onPrefill: (prefill) => this.#notePrefill(prefill),
    };
    const serverAt = (url) => new Server(url, setup.serverKind, surroundings);
    this.#servers = new Map(SERVER_URLS.map((url) => [url, serverAt(url)]));
  }

  /** `plant` may tamper with the gateway's parts before they start. */
  async start(plant) {
    const substitutes = {
      clock: this.clock,
      engineFor: (entry, name) => httpEngine(entry, name, (url) => this.#connect(url)),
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
  async play(steps) {
    Object.assign(this, { requests: [], purges: [], prefills: [] });
    for (const server of this.#servers.values()) server.evict();
    let stepsLeft = steps.length;
    for (const step of steps) {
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
    for (const cancel of this.#cancels) cancel();
    this.#store.recover();
    return this.#finish("stopping", dismantle(this.deployment));
  }

  request(step) {
    const { clock, requests, wires } = this;
    const holder = this.#edition.holders.get(step.key);
    const request = { ...step, id: this.#requestsById.length, holder, attemptCount: 0 };
    request.flawsMet = [...this.#servers.values()].flatMap(({ flaw }) => flaw ?? []);
    requests.push(request);
    this.#requestsById.push(request);
    const headers = { authorization: `Bearer ${keyOf(step.key)}`, "kvfence-session": step.session };
    const body = bodyOf(request);
    const served = this.#post(request, step.path, { ...step, headers, body });
    const cancelHangUp =
      step.hangUpAfterMs === undefined
        ? undefined
        : clock.after(step.hangUpAfterMs, () => request.connection.hangUp());
    void served.then(() => {
      cancelHangUp?.();
      request.isLeftRunning = wires.some((each) => each.requests.includes(request));
    });
  }

  purge({ target }) {
    const purge = { target };
    this.purges.push(purge);
    const headers = { authorization: `Bearer ${ADMIN_KEY}` };
    void this.#post(purge, "/admin/purge", { headers, body: target });
  }

  reload({ edition }) {
    const { setup } = this;
    this.#edition = editionOf(setup, edition);
    reload(this.deployment, editionOf(setup, setup.edition).config, this.#edition.config);
  }

  serverOutage({ url, durationMs }) {
    this.#servers.get(url).cutOff(durationMs);
  }

  restart({ url, flaw, flawMs }) {
    this.#servers.get(url).restart(flaw, flawMs);
  }

  degrade({ url, flaw, flawMs }) {
    this.#servers.get(url).degrade(flaw, flawMs);
  }

  storeOutage({ fault, durationMs }) {
    const fromMs = this.clock.nowMs();
    this.#store.fail(fault);
    this.#after(durationMs, () => this.#store.recover());
    this.storeOutages.push({ fromMs, untilMs: fromMs + durationMs });
  }

  /** For what may outlast its schedule, and must not be taken for a timer that the gateway left. */
  #after(delayMs, task) {
    this.#cancels.push(this.clock.after(delayMs, task));
  }

  #connect(url) {
    const wire = new Wire(this.#servers.get(url));
    this.wires.push(wire);
    return wire;
  }

  #notePrefill(prefill) {
    const { request, mode, atMs } = prefill;
    this.prefills.push(prefill);
    if (mode === "plugin" && !this.fencedSinceMs.has(request.model)) {
      this.fencedSinceMs.set(request.model, atMs);
    }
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

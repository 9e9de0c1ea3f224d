import { Cancellation } from "../../gateway/core/cancellation.ts";
import { STORMY_SCHEDULES } from "./schedule.ts";

function wrap(owner, method, wrapper) {
  const real = owner[method].bind(owner);
  owner[method] = (...parameters) => wrapper(real, ...parameters);
}

/** Calls `tamper` with the exchange and the error whenever a generation fails. */
function onFailure(routes, tamper) {
  for (const endpoint of routes.filter((route) => route.isLimited)) {
    wrap(endpoint, "answer", (answer, exchange) =>
      answer(exchange).catch((error) => {
        tamper(exchange, error);
        throw error;
      }),
    );
  }
}

/** Calls `tamper` with each replica that is made for the model `m`. */
function onReplica(fleet, tamper) {
  wrap(fleet.models.get("m").engine, "replicaAt", (replicaAt, context) => {
    const replica = replicaAt(context);
    tamper(replica);
    return replica;
  });
}

/**
 * Bugs put into a gateway from outside, each with what the simulation must say of it. `serverKind` and
 * `runCount` narrow the search to some gateways, and to the first schedules on each.
 */
export const PLANTED_FAULTS = [
  {
    name: "a permit that is not closed after an engine's timeout",
    report: "places are not back",
    plant: ({ routes }) =>
      onFailure(routes, ({ permit }, { code }) => {
        if (code === "engine_timeout") permit.close = () => {};
      }),
  },
  {
    name: "a byte that is kept from a large request",
    report: "bytes are not back",
    plant: ({ resources }) =>
      wrap(resources.bytes, "giveBack", (giveBack, caller, bytes) =>
        giveBack(caller, bytes > 500 ? bytes - 1 : bytes),
      ),
  },
  {
    name: "a seat that is freed only by the engine's end",
    report: "seats are not back",
    plant: ({ fleet }) =>
      wrap(fleet.models.get("m"), "route", (route, job, sender) =>
        route(job, { ...sender, permit: { onRelease() {} } }),
      ),
  },
  {
    name: "a hang-up that does not reach the engine",
    report: "an engine was left working",
    plant: ({ fleet }) =>
      onReplica(fleet, (replica) =>
        wrap(replica, "generate", (generate, job) => generate(job, new Cancellation())),
      ),
  },
  {
    name: "a queue's timer that is not cancelled",
    report: "timers are left",
    plant: ({ clock, limits }) =>
      wrap(clock, "after", (after, delayMs, task) => {
        const cancel = after(delayMs, task);
        return () => {
          cancel();
          if (delayMs === limits.maxQueueWaitMs) after(delayMs, () => {});
        };
      }),
  },
  {
    name: "a stream that fails without an error frame",
    report: "a reply was cut off silently",
    plant: ({ routes }) =>
      onFailure(routes, (exchange) => {
        exchange.errorFrame = undefined;
      }),
  },
  {
    name: "a reload that does not wait for a model's requests",
    report: "a replica was closed under request",
    // These servers are the quickest to verify, so the most reloads can be tried on them.
    serverKind: "pooling",
    runCount: STORMY_SCHEDULES,
    plant: ({ fleet }) => {
      for (const model of fleet.models.values()) model.retain = () => () => {};
    },
  },
  {
    name: "a purge that does not change the domain",
    report: "a hit crossed a purge",
    plant: ({ state }) => wrap(state, "commit", (commit) => commit((record) => record)),
  },
  {
    name: "a domain that leaves out the user",
    report: "a hit crossed a domain",
    plant: ({ jobs }) =>
      wrap(jobs, "create", (create, request, caller, circumstances) => {
        const identity = { ...caller.identity, user: caller.identity.user && "anyone" };
        const { domain } = create(request, { ...caller, identity }, circumstances).resolved;
        const job = create(request, caller, circumstances);
        // The user's own epoch stays, so that purges still work and this is the only fault.
        job.resolved = { ...job.resolved, domain: domain + JSON.stringify(job.spec.epoch) };
        return job;
      }),
  },
  {
    name: "a cache that never hits",
    report: "an owner missed",
    plant: ({ jobs }) =>
      wrap(jobs, "create", (create, ...parameters) => create(...parameters).withoutReuse()),
  },
  {
    name: "a replica that takes requests whatever its probes have found",
    report: "private text reached a server that ignores salts",
    serverKind: "pooling",
    runCount: STORMY_SCHEDULES,
    plant: ({ fleet }) =>
      onReplica(fleet, (replica) => {
        replica.refusalOf = () => undefined;
      }),
  },
  {
    name: "a gateway that forgets that a model has had the plugin",
    report: "a model that has had the plugin went without it",
    serverKind: "plugin",
    runCount: 2 * STORMY_SCHEDULES,
    plant: ({ histories }) => {
      histories.fencedModels.has = () => false;
    },
  },
];

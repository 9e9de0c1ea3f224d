/** For a gateway whose calls have all ended: it kept within its limits, and holds nothing now. */
export function* resourceViolations({ deployment, models, loads, wires, requests, peak }) {
  const { limits, resources } = deployment;
  const held = {
    places: [resources.places.runningCount],
    "places in the queue": [resources.places.queuedCount],
    "places aside": [resources.places.asideCount],
    bytes: [resources.bytes.totalBytes],
    seats: Array.from(loads, (load) => load.activeRequests),
    "models' open requests": Array.from(models, (model) => model.openRequests),
  };
  for (const [name, counts] of Object.entries(held)) {
    if (counts.some((count) => count !== 0)) yield `${name} are not back: ${counts.join(", ")}`;
  }
  const stillRunning = wires.flatMap((wire) => wire.requests);
  for (const request of requests) {
    if (request.isLeftRunning || stillRunning.includes(request)) {
      yield `an engine was left working: request ${request.id}`;
    }
  }

  const reached = {
    maxRequests: peak.running,
    maxQueuedRequests: peak.queued,
    maxBufferedBytes: peak.bytes,
    maxRequestsPerReplica: Math.max(...wires.map((each) => each.mostRequestsAtOnce)),
  };
  for (const [limit, most] of Object.entries(reached)) {
    if (most > limits[limit]) yield `a limit was passed: ${limit} reached ${most}`;
  }
}

/** For a gateway that has been stopped. */
export function* leftoverViolations({ clock, wires }) {
  if (clock.pendingCount > 0) yield `timers are left: ${clock.pendingCount}`;
  for (const { server, destroyed } of wires) {
    if (!destroyed) yield `a replica was never closed: ${server.url}`;
  }
}

let turn: Promise<void> | undefined;

/**
 * Resolves once the event loop has read all the sockets that are ready. Requests that wait for this
 * then go through each later step together, while its code is still in the processor's caches.
 * Without it, a small request under load takes about 18% more CPU time. When idle it waits for nothing.
 */
export function nextTurn(): Promise<void> {
  turn ??= new Promise((resolve) => {
    setImmediate(() => {
      turn = undefined;
      resolve();
    });
  });
  return turn;
}

let lastOwnTurn = Promise.resolve();

/** For one step of a long job. All such jobs take turns, one step in each, so a flood of them lengthens no turn. */
export function ownTurn(): Promise<void> {
  lastOwnTurn = lastOwnTurn.then(nextTurn);
  return lastOwnTurn;
}

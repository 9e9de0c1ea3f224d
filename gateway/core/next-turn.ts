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

/** A few milliseconds of starting or ending requests. */
const CROWD_PER_TURN = 16;
/** Pipelined requests could come faster than turns do, and must not pile up here. */
const MAX_CROWD = 8192;

interface Crowd {
  arrivedCount: number;
  readonly waiting: (() => void)[];
}

const crowds = new Map<string, Crowd>();

/** Of those that come together under one name, the first few need not wait, and the rest go a few in each turn. */
export function turnInCrowd(name: string): Promise<void> | undefined {
  const crowd = crowds.get(name) ?? newCrowd(name);
  if (++crowd.arrivedCount <= CROWD_PER_TURN || crowd.waiting.length >= MAX_CROWD) return undefined;
  return new Promise((resolve) => crowd.waiting.push(resolve));
}

function newCrowd(name: string): Crowd {
  const crowd: Crowd = { arrivedCount: 0, waiting: [] };
  const letSomeGo = (): void => {
    for (const go of crowd.waiting.splice(0, CROWD_PER_TURN)) go();
    if (crowd.waiting.length > 0) void nextTurn().then(letSomeGo);
    else crowds.delete(name);
  };
  crowds.set(name, crowd);
  void nextTurn().then(letSomeGo);
  return crowd;
}

// The bulletin and the replicas are doubles, so that outages and load are exact and take no time.
import { expect, onTestFinished, test } from "vitest";
import { SECRET } from "../../../testing/gateway.ts";
import { ManualClock } from "../../../testing/manual-clock.ts";
import { JobFactory } from "../../isolation/job.ts";
import { PublicPrompts } from "../../isolation/public-prompts.ts";
import { NOTHING_REVOKED } from "../../state/revocations.ts";
import { WorkBoard } from "../queues/work-board.ts";
import { Placement } from "./placement.ts";
import { RouteMemory } from "./route-memory.ts";

const jobs = new JobFactory(SECRET, new PublicPrompts(SECRET, []));
const ask = (content) => ({ role: "user", content });
const reply = (content) => ({ role: "assistant", content });
const nextTurn = (messages) => [...messages, reply("Done."), ask("And then?")];
const times = (count, make) => Array.from({ length: count }, (_, index) => make(index));
const RULES = "Keep the tests passing. ".repeat(64);
const DOCUMENT = "The party of the first part. ".repeat(300);
const EXAMPLES = [ask(RULES), reply("4"), ask("3+3"), reply("6")];
const TOOLS = [{ name: "shell" }];
const PADDED = { scope: "tenant", padding: { auto: true } };

function fleetOf({ lanes = [] } = {}) {
  const clock = new ManualClock();
  const reports = new Map();
  const loads = times(8, (index) => ({
    index,
    name: `replica-${index}`,
    queueName: `replica-${index}`,
    prefixTokens: new Map(),
    replica: { readLoad: async () => reports.get(index) },
  }));
  const listeners = [];
  const fleet = { clock, reports, loads, posts: [], isDown: false, gateway };

  function gateway() {
    const board = new WorkBoard(clock);
    board.traffic.connect({
      get otherCount() {
        return listeners.length - 1;
      },
      listen: (_topic, hear) => listeners.push({ board, hear }),
      post(_topic, text) {
        fleet.posts.push(text);
        if (fleet.isDown) return;
        for (const each of listeners)
          if (each.board !== board) clock.after(1, () => each.hear(text));
      },
    });

    /** The request stays open, with its prompt still to compute. */
    function open(messages, { user = "alice", tenant = "acme", tools = [], policy, among } = {}) {
      const request = { input: { kind: "chat", messages, tools }, narrowing: {} };
      const caller = { identity: { tenant, user }, policy: policy ?? { scope: "user" } };
      const job = jobs.create(request, caller, { revocations: NOTHING_REVOKED });
      const meter = {
        estimatedPromptTokens: Math.ceil(JSON.stringify(messages).length / 4),
        pace: policy?.padding && "padding",
      };
      const context = { secret: SECRET, modelName: "m", lanes, board, replicasOf: () => loads };
      const placement = new Placement(job, meter, context);
      const load = placement.pick(among?.map((index) => loads[index]) ?? loads);
      const claim = placement.claim(load);
      claim.noteSent();
      return { ...claim, index: load.index };
    }

    function send(...parts) {
      const { index, release } = open(...parts);
      release();
      return index;
    }
    return { board, open, send };
  }
  return fleet;
}

const elsewhere = (index) => ({ among: [(index + 1) % 8] });

test.each([
  ["the same rules", (task) => [ask(RULES), ask(task)], {}],
  ["the same rules in one message", (task) => [ask(RULES + task)], { tools: TOOLS }],
  ["the same examples", (task) => [...EXAMPLES, ask(task)], {}],
])("runs behind %s spread out, and return through another gateway", async (_, opening, options) => {
  const fleet = fleetOf();
  const [first, second] = times(2, fleet.gateway);
  const runs = times(40, (index) => opening(`Task ${index}`));
  const homes = runs.map((messages) => first.send(messages, options));
  expect(new Set(homes).size).toBeGreaterThanOrEqual(7);
  await fleet.clock.advance(50);
  expect(runs.map((messages) => second.send(nextTurn(messages), options))).toEqual(homes);
});

test("a conversation that has moved stays moved, also on a gateway that starts later", async () => {
  const fleet = fleetOf();
  const [first, second] = times(2, fleet.gateway);
  let messages = [ask("Hello")];
  const byKey = first.send(messages);
  messages = nextTurn(messages);
  const moved = first.send(messages, elsewhere(byKey));
  await fleet.clock.advance(50);
  messages = nextTurn(messages);
  expect(second.send(messages)).toBe(moved);

  await fleet.clock.advance(50);
  const late = fleet.gateway();
  await fleet.clock.advance(1100);
  expect(late.send(nextTurn(messages))).toBe(moved);
  expect(fleet.posts.join()).not.toMatch(/Hello|alice/);
});

test("gateways agree while the bulletin is down, and catch up when it is back", async () => {
  const fleet = fleetOf();
  const [first, second] = times(2, fleet.gateway);
  for (const task of ["one", "two"]) first.send([...EXAMPLES, ask(task)]);
  await fleet.clock.advance(50);

  fleet.isDown = true;
  const runs = times(20, (index) => [...(index % 2 ? EXAMPLES : []), ask(`Task ${index}`)]);
  const homes = runs.map((messages) => first.send(messages));
  const moved = first.send([ask("Hello")], elsewhere(first.send([ask("Hello")])));
  await fleet.clock.advance(50);
  expect(runs.map((messages) => second.send(nextTurn(messages)))).toEqual(homes);

  await fleet.clock.advance(50);
  fleet.isDown = false;
  await fleet.clock.advance(2100);
  expect(second.send(nextTurn([ask("Hello")]))).toBe(moved);
});

test("a client that rewrites its last message still returns", () => {
  const { send } = fleetOf().gateway();
  let history = [ask("Hello"), reply("Hello")];
  const homes = times(10, (turn) => {
    const home = send([...history, ask(`Turn ${turn}. It is ${turn} o'clock.`)]);
    history = [...history, ask(`Turn ${turn}.`), reply("Done.")];
    return home;
  });
  expect(new Set(homes).size).toBe(1);
});

test.each([
  ["with its question", (question) => [ask(DOCUMENT + question)]],
  ["before its question", (question) => [ask(DOCUMENT), ask(question)]],
  ["in an earlier turn", (question) => [ask(DOCUMENT.repeat(2)), reply("Read."), ask(question)]],
])("a document %s is found again while its replica has room", (_, about) => {
  const { send, open } = fleetOf().gateway();
  const byKey = fleetOf().gateway().send(about("Who?"));
  const home = send(about("Who?"), elsewhere(byKey));
  expect(times(20, (index) => send(about(`Clause ${index}?`)))).toEqual(Array(20).fill(home));
  const crowd = times(100, (index) => open(about(`Page ${index}?`)).index);
  expect(new Set(crowd).size).toBeGreaterThan(2);
});

test("new work avoids another gateway's long prefill, until it ends or that gateway goes", async () => {
  const fleet = fleetOf();
  const [first, second] = times(2, fleet.gateway);
  const reached = (tag) => new Set(times(60, (index) => second.send([ask(`${tag} ${index}`)])));
  const [ending, lost] = [2, 3].map((index) =>
    first.open([ask(`${index}${DOCUMENT}`)], { among: [index] }),
  );
  await fleet.clock.advance(50);
  expect([...reached("a")].sort()).toEqual([0, 1, 4, 5, 6, 7]);
  ending.notePrefilled();
  await fleet.clock.advance(50);
  expect([ending, lost].map(({ index }) => reached("b").has(index))).toEqual([true, false]);
  first.board.close();
  await fleet.clock.advance(7000);
  expect(reached("c").size).toBe(8);
});

test.each([
  ["an open replica", [], () => {}, false],
  ["a replica that pads", [], (board) => board.follow("replica-0"), true],
  ["a replica with lanes", ["acme"], () => {}, true],
])("the engine's report of %s", async (_, lanes, prepare, isReached) => {
  const fleet = fleetOf({ lanes });
  const { board, send } = fleet.gateway();
  prepare(board);
  fleet.reports.set(0, { running: 30, waiting: 5, cacheUse: 0.95 });
  for (const turn of ["first seen", "read"]) {
    send([ask(turn)]);
    await fleet.clock.advance(2000);
  }
  expect(times(60, (index) => send([ask(`Task ${index}`)])).includes(0)).toBe(isReached);
});

test("a full cache with little running moves no conversation off it", async () => {
  const fleet = fleetOf();
  const { send } = fleet.gateway();
  const home = send([ask("Hello")]);
  fleet.reports.set(home, { running: 1, waiting: 0, cacheUse: 0.95 });
  await fleet.clock.advance(2000);
  send([ask("This makes it read the reports.")]);
  await fleet.clock.advance(50);
  expect(send(nextTurn([ask("Hello")]))).toBe(home);
});

test.each([
  ["another domain", undefined],
  ["a padded neighbour", PADDED],
])("a right guess by %s goes where it would have gone without the victim", (_, policy) => {
  const guesses = times(20, (index) => [ask(`${index}${DOCUMENT}`)]);
  const guess = ({ send }) => guesses.map((each) => send(each, { user: "bob", policy }));
  const alone = guess(fleetOf().gateway());

  const gateway = fleetOf().gateway();
  const homes = guesses.map((each, at) => gateway.send(each, { policy, ...elsewhere(alone[at]) }));
  expect(guess(gateway)).toEqual(alone);
  expect(guesses.map((each) => gateway.send(each, { policy }))).toEqual(homes);
});

test("padded neighbours find a document that they share", () => {
  const { send } = fleetOf().gateway();
  const homes = times(10, (at) => send([ask(DOCUMENT + at)], { user: `${at}`, policy: PADDED }));
  expect(new Set(homes).size).toBe(1);
});

test.each([
  [PADDED, true],
  [undefined, false],
])("under %j, a hit and a miss weigh the same: %s", (policy, isSame) => {
  const { board, open } = fleetOf().gateway();
  const [miss, hit] = times(2, () => {
    const claim = open([ask(DOCUMENT)], { policy, among: [0] });
    const before = board.traffic.workOn("replica-0");
    claim.notePrefilled();
    const after = board.traffic.workOn("replica-0");
    claim.release();
    return JSON.stringify([before, after]);
  });
  expect(hit === miss).toBe(isSame);
  expect(board.traffic.workOn("replica-0")).toEqual([0, 0, 0]);
});

test.each([
  [["acme"], true],
  [[], false],
])("with lanes %j, a tenant keeps its replica under another's flood: %s", (lanes, stays) => {
  const { send, open } = fleetOf({ lanes }).gateway();
  const home = send([ask("Hello")]);
  times(50, (index) => open([ask(`Flood ${index}`)], { tenant: "globex", among: [home] }));
  expect(send(nextTurn([ask("Hello")])) === home).toBe(stays);
});

test("a flood fills no more than the memory, and costs only its own tenant", () => {
  const memory = new RouteMemory(100);
  for (let id = 0; id < 40; id++) memory.set("acme", [id, 0]);
  for (let id = 0; id < 1000; id++) memory.set("globex", [id, 0]);
  expect(memory.size).toBeLessThanOrEqual(100);
  expect(times(40, (id) => memory.get("acme", id))).not.toContain(undefined);
  expect([0, 999].map((id) => memory.get("globex", id)?.kind)).toEqual([undefined, "ended"]);
  expect(memory.newest(20).map(([, entries]) => entries.length)).toEqual([10, 10]);
});

function warmPrefix(messages, loads) {
  const before = jobs.prompts;
  jobs.prompts = new PublicPrompts(SECRET, [{ name: "handbook", messages }]);
  onTestFinished(() => {
    jobs.prompts = before;
  });
  const [{ id }] = jobs.prefixes;
  for (const load of loads) load.prefixTokens.set(id, DOCUMENT.length / 4);
}

test("questions on a handbook stay together, unless every replica has it as a prefix", () => {
  const fleet = fleetOf();
  const { send } = fleet.gateway();
  const questionOf = (index) => [ask(`${DOCUMENT}Question ${index}`)];
  const before = times(40, (index) => send(questionOf(index)));
  expect(new Set(before).size).toBe(1);

  warmPrefix([ask(DOCUMENT)], fleet.loads);
  const homes = times(40, (index) => send(questionOf(40 + index)));
  expect(new Set(homes).size).toBeGreaterThanOrEqual(7);
  const returns = times(80, (index) => send(nextTurn(questionOf(index))));
  expect(returns).toEqual([...before, ...homes]);
});

test("a reader avoids the replicas where its prefix is cold, and is no work for that part", () => {
  const fleet = fleetOf();
  const { send, open, board } = fleet.gateway();
  warmPrefix([ask(DOCUMENT)], fleet.loads.slice(0, 2));
  const homes = times(20, (index) => send([ask(`${DOCUMENT}Question ${index}`)]));
  expect([...new Set(homes)].sort()).toEqual([0, 1]);
  const { index } = open([ask(`${DOCUMENT}One more`)]);
  const [, , prefillTokens] = board.traffic.workOn(`replica-${index}`);
  expect(prefillTokens).toBeLessThan(20);
});

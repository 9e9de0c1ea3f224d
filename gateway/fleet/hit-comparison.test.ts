// The replica is a double, since each test chooses where it rounds differently. A token is a character.
import { expect, test } from "vitest";
import { commonLength } from "../../kvcache/prefix-cache.ts";
import { logprobsAfter } from "../../testing/engines/fake-logprobs.ts";
import { SECRET } from "../../testing/gateway.ts";
import { SYSTEM_CLOCK } from "../core/clock.ts";
import { GatewayError } from "../core/errors.ts";
import { HitComparison } from "./hit-comparison.ts";

const CALLER = { identity: { tenant: "acme" }, policy: { scope: "tenant", padding: {} } };

function replicaWith({
  block = 16,
  contextTokens = Number.POSITIVE_INFINITY,
  keptCount = Number.POSITIVE_INFINITY,
  countOf = (cached) => cached,
  drifts = () => false,
  numbersOf = (numbers) => [numbers],
  isMarked = false,
  takesChat = true,
}) {
  const seen = [];
  let runningCount = 0;
  async function* events({ request: { input }, resolved: { domain } }) {
    if (input.kind === "chat" && !takesChat) throw new GatewayError("engine_rejected", "No.");
    const prompt = (isMarked ? domain : "") + (input.text ?? input.messages[0].content);
    const { length } = prompt;
    if (length > contextTokens) throw new GatewayError("context_length_exceeded", "Long.");
    const own = seen.slice(-keptCount).filter((each) => each.domain === domain);
    const common = Math.max(
      0,
      ...own.map((each) => commonLength(each.prompt, prompt.slice(0, -1))),
    );
    const cached = common - (common % block);
    seen.push({ domain, prompt });
    const isBatched = runningCount++ > 0;
    await Promise.resolve();
    runningCount--;
    const drift = drifts({ cached, length, computed: length - cached, isBatched }) ? 2 ** -20 : 0;
    yield { kind: "text", text: "a", logprobs: numbersOf(logprobsAfter(prompt, "a", 5, drift)) };
    yield { kind: "finish", usage: { promptTokens: length, cachedTokens: countOf(cached) } };
  }
  return {
    marksPrompts: isMarked,
    refusalOf() {},
    generate: async (job) => ({ events: events(job) }),
  };
}

const never = () => undefined;
const onHits = ({ cached }) => cached > 0;
const afterSampling = (numbers) => [
  {
    ...numbers,
    logprob: 0,
    top: numbers.top.map((each, rank) => ({ ...each, logprob: rank && -9999 })),
  },
];

test.for([
  ["same", "equal numbers", {}],
  ["same", "blocks longer than the first prompts", { block: 2048 }],
  ["same", "a count for hits alone", { block: 1024, countOf: (cached) => cached || undefined }],
  ["same", "no counters", { countOf: never }],
  ["same", "a short context", { contextTokens: 512 }],
  ["same", "a cache of one prompt", { keptCount: 1 }],
  ["same", "a marker in each domain's prompt", { isMarked: true }],
  ["same", "no chat template", { takesChat: false }],
  ["differs", "a drift on every hit", { drifts: onHits }],
  ["differs", "that, and long blocks", { drifts: onHits, block: 2048 }],
  ["differs", "that, long blocks and no counters", { drifts: onHits, block: 8192, countOf: never }],
  ["differs", "that, and a marker", { drifts: onHits, isMarked: true }],
  ["differs", "a drift for a lone last token", { drifts: ({ computed }) => computed === 1 }],
  ["differs", "a drift for a last whole block", { drifts: ({ computed }) => computed === 16 }],
  ["differs", "a drift for partial hits", { drifts: (at) => at.cached > 0 && at.computed > 16 }],
  ["differs", "a drift past 512 new tokens", { drifts: ({ computed }) => computed > 512 }],
  ["differs", "a drift beside other requests", { drifts: ({ isBatched }) => isBatched }],
  ["noNumbers", "no log probabilities", { numbersOf: never }],
  ["noNumbers", "log probabilities taken after sampling", { numbersOf: afterSampling }],
  ["noHit", "no cache", { countOf: () => 0 }],
  ["failed", "a context too short for any trial", { contextTokens: 10 }],
])("the outcome is %s for an engine with %s", async ([outcome, , settings]) => {
  let openCount = 0;
  const onRequest = () => {
    openCount++;
    return () => openCount--;
  };
  const replica = replicaWith(settings);
  const target = { replica, caller: CALLER, onRequest };
  const context = { modelName: "m", secret: SECRET, clock: SYSTEM_CLOCK };
  const comparison = new HitComparison(target, context, new AbortController().signal);
  expect([await comparison.run(), openCount]).toEqual([outcome, 0]);
});

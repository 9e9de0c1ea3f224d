import { request } from "undici";
import { freshText } from "../../proto/support/filler-text.ts";
import { TINY_SOURCE } from "../../proto/worker/settings.ts";
import { embeddedModel, type GatewayProcess, randomKey } from "../gateway-process.ts";
import { inParallel } from "../in-parallel.ts";
import { MODEL } from "../overhead/mock/settings.ts";
import { mainThreadCpuUsOf } from "../overhead/process-usage.ts";
import { OK } from "../overhead/reply-check.ts";
import type { Rig } from "../overhead/rig.ts";
import { type Answer, Client, hasOtherThan, type Question } from "./client.ts";
import { type Condition, compare, formatComparison } from "./comparison.ts";
import { type Arm, armOf, compareArms } from "./growth.ts";
import type { Finding, ScenarioFlags } from "./scenario.ts";
import { closedLoop, rotation } from "./traffic.ts";

const FEW = 10;
const OPENING = "Answer from this handbook, and cite its section.\n".repeat(4);
/** In characters, which for `tiny` are tokens. */
const ENDING_LENGTH = 24;
/** Each has up to three blocks of its own, and one key's prefixes may fill only part of the cache. */
const CACHE_TOKENS_PER_PREFIX = 256;
const SPARE_CACHE_TOKENS = 32_768;
/** Each request runs a model, so a round has this many times fewer than against the mock. */
const REQUEST_DIVISOR = 20;
const CONNECTIONS = 16;
const NEIGHBOUR_PER_SECOND = 20;
const REFUSALS = ["429 rate_limited", "429 too_many_requests"];

/** One key's prefixes, on a real worker. They differ only in their last words, which is the hard case. */
export async function prefixes(rig: Rig, flags: ScenarioFlags): Promise<Finding> {
  const arms = [await startArm(rig, FEW), await startArm(rig, flags.prefixes)] as const;
  const requests = Math.ceil(flags.requests / REQUEST_DIVISOR);
  return compareArms("Prefixes", arms, { ...flags, requests });
}

/** A polite caller's time to first token beside a tenant that replaces prefixes as fast as it may. */
export async function registrations(
  rig: Rig,
  { rounds, seconds }: ScenarioFlags,
): Promise<Finding> {
  const [quiet, busy] = [keyIn("quiet"), keyIn("busy")];
  const gateway = await startGateway(rig, SPARE_CACHE_TOKENS, { keys: [quiet, busy] });
  const client = rig.own(new Client(gateway.url, 1));
  const ask = (key: string): Promise<Answer> =>
    client.ask({ ...questionAfter(key, newText()), expected: {} });
  const nextName = rotation(Array.from({ length: 2 * CONNECTIONS }, (_, index) => `p${index}`));
  const beside = (name: string, noise: () => Promise<Answer>): Condition => ({
    name,
    askAsNeighbour: () => ask(quiet.key),
    disturb: (duration) => closedLoop(CONNECTIONS, duration, noise),
  });
  const conditions = await compare(
    [
      { name: "alone", askAsNeighbour: () => ask(quiet.key), disturb: async () => ({}) },
      beside("beside registrations", () => register(gateway, busy.key, nextName(), newText())),
      // A warm-up is work for the model, so this is what the same tenant could cause anyway.
      beside("control: beside requests for such texts", () => ask(busy.key)),
    ],
    { rounds, seconds, perSecond: NEIGHBOUR_PER_SECOND },
  );
  const hasFailures = conditions.some(
    ({ outcomes, noisyOutcomes }) =>
      hasOtherThan(outcomes) || hasOtherThan(noisyOutcomes, REFUSALS),
  );
  return { figures: { conditions }, summary: formatComparison(conditions), hasFailures };
}

async function startArm(rig: Rig, count: number): Promise<Arm> {
  const holder = keyIn("app");
  const gateway = await startGateway(rig, SPARE_CACHE_TOKENS + count * CACHE_TOKENS_PER_PREFIX, {
    // With no reuse of its own text, a request computes as much in one arm as in the other.
    keys: [{ ...holder, policy: "once" }],
    policies: { once: { scope: "request" } },
    limits: { maxPrefixesPerTenant: count, prefixChangesPerMinute: count },
  });
  const texts = Array.from({ length: count }, newText);
  await inParallel(texts.entries(), CONNECTIONS, async ([index, text]) => {
    const { outcome } = await register(gateway, holder.key, `p${index}`, text);
    if (outcome !== OK) throw new Error(`a prefix was not registered: ${outcome}`);
  });
  const questions = texts.map((text) => questionAfter(holder.key, text));
  // The model has threads of its own, whose time would hide the gateway's.
  return armOf(rig, gateway, questions, () => mainThreadCpuUsOf(gateway.pid));
}

function startGateway(rig: Rig, cacheTokens: number, config: object): Promise<GatewayProcess> {
  const models = { [MODEL]: embeddedModel(TINY_SOURCE, { threads: 1, cacheTokens }) };
  return rig.startGatewayWith({ models, ...config });
}

function keyIn(tenant: string): { key: string; tenant: string; user: string } {
  return { key: randomKey(), tenant, user: tenant };
}

function newText(): string {
  return OPENING + freshText(ENDING_LENGTH).slice(0, ENDING_LENGTH);
}

function questionAfter(key: string, text: string): Question {
  const messages = [{ role: "user", content: `${text}\nWhy?` }];
  const body = JSON.stringify({ model: MODEL, messages, max_tokens: 1, stream: true });
  return { key, body, isStreamed: true, expected: { publicUse: "shared" } };
}

async function register(
  { url }: GatewayProcess,
  key: string,
  name: string,
  content: string,
): Promise<Answer> {
  const { statusCode, body } = await request(`${url}/v1/prefixes/${name}`, {
    method: "PUT",
    headers: { authorization: `Bearer ${key}` },
    body: JSON.stringify({ model: MODEL, messages: [{ role: "user", content }] }),
  });
  const { error } = (await body.json()) as { error?: { code: string } };
  const outcome = error ? `${statusCode} ${error.code}` : OK;
  return { outcome, firstTokenAtMs: Number.NaN, endedAtMs: performance.now() };
}

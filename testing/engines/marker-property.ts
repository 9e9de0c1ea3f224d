import fc from "fast-check";
import { onTestFinished } from "vitest";
import { SYSTEM_CLOCK } from "../../gateway/core/clock.ts";
import { systemTextOf } from "../../gateway/core/request.ts";
import { chooseModes } from "../../gateway/engines/http/engine.ts";
import { learnTemplate } from "../../gateway/engines/http/modes/base/template.ts";
import { findOpenings } from "../../gateway/engines/http/modes/marker/opening-finder.ts";
import { allOpeningsOf } from "../../gateway/engines/http/modes/marker/openings.ts";
import { Verifier } from "../../gateway/engines/http/verifier.ts";
import { EngineClient } from "../../gateway/engines/http/wire/client/client.ts";
import { Adapter } from "../../gateway/engines/http/wire/generation/adapter.ts";
import { ServerHistories } from "../../gateway/isolation/server-history.ts";
import { bitsOf, markerOf } from "../../kvcache/marker.ts";
import { configOf, SECRET } from "../gateway.ts";
import {
  hasCallerText,
  PUBLIC_PROMPT,
  variedRequest,
  withOtherCallerText,
} from "./varied-requests.ts";

const DOMAIN = "a domain";
const MARKER = markerOf(SECRET, ["domain", DOMAIN]);

/** The whole prompt as text, asked of the engine with none of the gateway's code. */
export async function promptOf({ engine, urls, apiKey }, body) {
  async function ask(path, json) {
    const headers = { authorization: `Bearer ${apiKey}`, "content-type": "application/json" };
    const response = await fetch(urls[0] + path, { method: "POST", headers, body: json });
    return response.ok ? response.json() : void (await response.text());
  }
  if (engine === "llamacpp") return (await ask("/apply-template", body))?.prompt;
  const tokens = (await ask("/v1/chat/completions/render", body))?.token_ids;
  return tokens && (await ask("/detokenize", JSON.stringify({ model: "m", tokens }))).prompt;
}

/** The modes of one engine, with the openings of `PUBLIC_PROMPT` and of the template taken to be warm. */
export async function markedEngine(given) {
  const entry = configOf({ models: { m: { upstreamModel: "m", ...given, verify: false } } }).models
    .m;
  const client = new EngineClient({
    url: given.urls[0],
    apiKey: given.apiKey,
    keepsConnections: given.engine !== "llamacpp",
  });
  onTestFinished(() => client.close());
  const adapter = new Adapter(entry, client);
  const { renderer } = adapter;
  const { signal } = new AbortController();
  const histories = new ServerHistories();
  const context = {
    name: "m",
    secret: SECRET,
    clock: SYSTEM_CLOCK,
    histories,
    prompts: [PUBLIC_PROMPT],
  };
  // Only the proof is under test, so every verdict is assumed and nothing is generated.
  const verifier = new Verifier(adapter, context, chooseModes);
  verifier.evidence.isOneServer = true;
  await learnTemplate(verifier, signal);
  const openings = await findOpenings(verifier, [PUBLIC_PROMPT], signal);
  for (const opening of allOpeningsOf(openings)) opening.warmUntilMs = Infinity;
  const mode = verifier.modes.find(({ name }) => name === "marker");
  mode.openings = openings;
  return { verifier, mode, renderer, openings, signal };
}

/**
 * Seals varied requests for one engine, and finds those that reached a shared namespace with
 * something before the marker that depends on caller text. With `isProofRemoved`, every rendering
 * passes for the first approved opening.
 */
export async function checkMarkerProperty(given, { count, seed, isProofRemoved = false }) {
  const { verifier, renderer, openings, signal } = await markedEngine(given);
  if (isProofRemoved) {
    const spelling = await renderer.spell(MARKER, signal);
    const passing = allOpeningsOf(openings).findLast(({ request }) => !request.reasoningEffort);
    const rendered = { start: passing.rendering + spelling, countTokens: async () => 0 };
    renderer.renderCounted = async () => rendered;
  }

  const outcome = { shared: 0, compared: 0, uncached: [], refused: [], violations: [] };
  for (const input of fc.sample(variedRequest, { numRuns: count, seed })) {
    const isMatch = systemTextOf(input)?.startsWith(PUBLIC_PROMPT.text);
    const request = {
      input,
      extraFields: {},
      secret: SECRET,
      domain: DOMAIN,
      publicPrompt: isMatch ? PUBLIC_PROMPT : undefined,
    };
    const sealed = await verifier.seal(request, signal).catch((error) => {
      if (error.code !== "shape_not_isolable") throw error;
      outcome.refused.push(renderer.encode(input).json.toString());
    });
    if (sealed?.skipsCache) outcome.uncached.push(input);
    if (sealed?.opening === undefined) continue;

    const body = sealed.prompt.json.toString();
    const prompts = [await promptOf(given, body), await promptOf(given, withOtherCallerText(body))];
    const [before, otherBefore] = prompts.map((prompt) => prompt?.split(bitsOf(MARKER))[0]);
    if (before === undefined) continue;
    outcome.shared++;
    if (otherBefore !== undefined) outcome.compared++;
    if (hasCallerText(before) || before !== (otherBefore ?? before)) outcome.violations.push(body);
  }
  return outcome;
}

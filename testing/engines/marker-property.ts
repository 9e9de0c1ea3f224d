import fc from "fast-check";
import { onTestFinished } from "vitest";
import { systemTextOf } from "../../gateway/core/request.ts";
import { Sealer } from "../../gateway/engines/http/modes/base/sealer.ts";
import { allOpeningsOf, runSurvey } from "../../gateway/engines/http/modes/marker/survey.ts";
import { EngineClient } from "../../gateway/engines/http/wire/client/client.ts";
import { Adapter } from "../../gateway/engines/http/wire/generation/adapter.ts";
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

/**
 * Seals varied requests for one engine, and finds those that reached a shared namespace with
 * something before the marker that depends on caller text. With `isProofRemoved`, every rendering
 * passes for the first approved opening.
 */
export async function checkMarkerProperty(given, { count, seed, isProofRemoved = false }) {
  const entry = configOf({ models: { m: { upstreamModel: "m", ...given } } }).models.m;
  const client = new EngineClient({
    url: given.urls[0],
    apiKey: given.apiKey,
    keepsConnections: given.engine !== "llamacpp",
  });
  onTestFinished(() => client.close());
  const { renderer, dialect } = new Adapter(entry, client);
  const { signal } = new AbortController();
  const rules = { secret: SECRET, hasSalt: dialect.hasSalt, isCacheOff: false };
  await renderer.discover(signal);
  const scope = { ...rules, prompts: [PUBLIC_PROMPT], needsTemplateOpenings: !dialect.hasSalt };
  const survey = await runSurvey(renderer, scope, signal);
  for (const opening of allOpeningsOf(survey)) opening.warmUntilMs = 1;

  if (isProofRemoved) {
    const spelling = await renderer.spell(MARKER, signal);
    const passing = allOpeningsOf(survey).findLast(({ request }) => !request.reasoningEffort);
    const rendered = { start: passing.rendering + spelling, countTokens: async () => 0 };
    renderer.renderCounted = async () => rendered;
  }

  const sealer = new Sealer(renderer, rules);
  const evidence = {
    survey,
    canSharePublic: true,
    canShareWithTools: true,
    canSkipCache: true,
    nowMs: 0,
  };
  const outcome = { shared: 0, compared: 0, uncached: [], refused: [], violations: [] };
  for (const input of fc.sample(variedRequest, { numRuns: count, seed })) {
    const isMatch = systemTextOf(input)?.startsWith(PUBLIC_PROMPT.text);
    const request = {
      input,
      extraFields: {},
      domain: DOMAIN,
      publicPrompt: isMatch && PUBLIC_PROMPT,
    };
    const sealed = await sealer.seal(request, evidence, signal).catch((error) => {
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

import { isDeepStrictEqual } from "node:util";
import { mayReachEngine } from "../../../proto/config/engine-fields.ts";
import { canTakePlugin, isHttpModel, type ModelEntry } from "../../../proto/config/models.ts";
import { isHarmless } from "../../core/harmless-fields.ts";
import { hasImages } from "../../core/request.ts";
import { withGrammarTags } from "../../engines/http/modes/base/tags.ts";
import { carriersOf } from "../../engines/http/modes/carriers/carriers.ts";
import { DIALECTS } from "../../engines/http/wire/request/dialects.ts";
import { type Caller, isReader, sharesUnderPadding } from "../../identity/caller.ts";
import { grammarKindsOf } from "../../isolation/grammars.ts";
import type { Job } from "../../isolation/job.ts";
import type { Assignment } from "../../pipeline/assignment.ts";
import type { Finding } from "./finding.ts";
import type { Names } from "./names.ts";
import type { Places } from "./refusals.ts";

const LACKED_BY_ENGINES = ["images", "logprobs", "reasoning_effort"];

/** A request that the gateway would send on. */
export interface Admitted {
  readonly caller: Caller;
  readonly job: Job;
  readonly entry: ModelEntry;
  readonly places: Places;
}

export function finding(
  kind: Finding["kind"],
  code: string,
  message: string,
  ...settings: string[]
): Finding {
  return { kind, code, message, settings };
}

/** For a name in the reply's `Kvfence-Ignored-Fields`. */
export function droppedFinding(name: string, admitted: Admitted, names: Names): Finding {
  const subject = names.field(name);
  const settings = [settingThatDrops(name, admitted) ?? []].flat();
  return {
    kind: "changed",
    code: "dropped",
    subject,
    message: `${subject} is left out.`,
    settings,
  };
}

function settingThatDrops(name: string, { caller, entry, places }: Admitted): string | undefined {
  if (caller.policy.ignoreFields?.includes(name)) return `${places.policy}.ignoreFields`;
  if (isHarmless(name)) {
    const mayPass = isHttpModel(entry) && mayReachEngine(name) && !name.includes(".");
    return mayPass ? `${places.model}.allowFields` : undefined;
  }
  if (name === "images" && isHttpModel(entry)) return `${places.model}.images`;
  if (name === "logprobs" && isReader(caller)) return "keys.role";
  return LACKED_BY_ENGINES.includes(name) ? `${places.model}.engine` : undefined;
}

/** How the job differs from what its caller asked for. */
export function* changesOf(
  { job, caller, places }: Admitted,
  { parsed, request: allowed, offer, contract }: Assignment,
): Generator<Finding> {
  const [asked, sent] = [parsed.request, job.request];
  const { maxOutputTokens: limit } = sent;
  if (limit !== undefined && limit !== asked.maxOutputTokens && !sent.pooling) {
    const message = `The reply is limited to ${limit} tokens.`;
    yield finding("changed", "output_capped", message, `${places.policy}.maxOutputTokens`);
  }
  if (sent.priority === "batch" && asked.priority !== "batch") {
    yield finding("changed", "batch", "It runs at batch priority.", `${places.policy}.priority`);
  }
  if (job.resolved.scope !== caller.policy.scope) {
    const message =
      "It lacks the user or session that its scope needs, or has labels under scope shared, so it reuses no private cache.";
    yield finding("changed", "uncached", message, `${places.policy}.scope`);
  }
  if (contract && !isDeepStrictEqual(schemasOf(allowed), schemasOf(asked))) {
    const message = "Its schema is replaced or its strings are capped.";
    yield finding("changed", "reader_schema", message, `${places.policy}.reader`);
  }
  if (sent.input !== allowed.input && job.publicPrompt) {
    const { name } = job.publicPrompt;
    const message = `Its tools are reordered, or its own system text moves to a user turn, to follow ${name}.`;
    const rearranged = finding("changed", "rearranged", message, `publicPrompts.${name}`);
    if (!isDeepStrictEqual(sent.input, allowed.input)) yield { ...rearranged, subject: name };
  }
  if (offer.model.members.replicas.some(({ marksPrompts }) => marksPrompts)) {
    const message = "A marker is added, since this engine takes no salt.";
    yield finding("changed", "marker", message, `${places.model}.cache`);
  }
}

function schemasOf({ input }: Job["request"]): unknown {
  return input.kind === "chat" && [input.responseFormat, input.tools];
}

/** What its kind of engine adds, and what only the engine itself would decide. */
export function* engineEffectsOf(
  admitted: Admitted,
  fallbacks: readonly string[],
): Generator<Finding> {
  const { job, caller, entry, places } = admitted;
  if (fallbacks.length > 0) {
    const message = `If the model is down or full, or the prompt too long, it falls back to ${fallbacks.join(", ")}.`;
    yield finding("depends", "fallback", message, `${places.model}.fallback`);
  }
  if (sharesUnderPadding(caller)) {
    const message =
      "It reuses others' text only while the engine's hits give the same numbers as its misses.";
    yield finding("depends", "padding", message, `${places.policy}.padding`);
  }
  if (!isHttpModel(entry)) return;
  const { input } = job.request;
  const { hasSalt, cachesGrammars, taggedGrammars } = DIALECTS[entry.engine];
  const unlessPlugin = canTakePlugin(entry) ? ", unless the engine runs the plugin" : "";
  const mayMark = hasSalt && entry.publicMode === "marker" && entry.cache !== "none";
  if (mayMark && job.promptName && input.kind === "chat") {
    const message = `A marker follows the public prompt if the chat template has a place for one${unlessPlugin}.`;
    yield finding("depends", "marker", message, `${places.model}.publicMode`);
  }
  const grammars = grammarKindsOf(job.request).filter((kind) => kind !== "offeredTools");
  const unsealed = { input, extraFields: {}, secret: "", domain: job.resolved.domain };
  if (!isDeepStrictEqual(withGrammarTags(unsealed, taggedGrammars)?.input ?? input, input)) {
    const message = "Its schema or forced tool gets a tag, to keep the engine's grammars apart.";
    yield finding("changed", "grammar_tag", message, `${places.model}.engine`);
  }
  if (cachesGrammars && entry.verify && grammars.length > 0) {
    const message = `Its schema or forced call is refused if the engine shares compiled grammars between callers${unlessPlugin}.`;
    yield finding("depends", "grammar", message, `${places.model}.plugin`);
  }
  const carriers = carriersOf(job.request);
  if (carriers.includes("tokenIds")) {
    yield finding("depends", "token_ids", "Its token ids must be in the model's vocabulary.");
  }
  if (carriers.includes("scores")) {
    const message = "Its prompt is scored, which is refused beyond a number of tokens.";
    yield finding("depends", "scores", message, "limits.maxScoredTokens");
  }
  if (input.kind === "chat" && hasImages(input)) {
    const message = "Its images need a model that reads them, on a recent engine.";
    yield finding("depends", "images", message, `${places.model}.images`);
  }
}

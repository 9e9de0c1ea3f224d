import { endUsersOf, isPerUser } from "../../../kvcache/domain.ts";
import { type ChatInput, hasImages, systemTextOf, textOf } from "../../core/request.ts";
import type { Job } from "../../isolation/job.ts";
import { type NearMiss, nearMissOf } from "../../isolation/near-miss.ts";
import type { PublicPrompt, PublicPrompts } from "../../isolation/public-prompts.ts";
import { type Difference, textDifference, toolsDifference } from "./difference.ts";

export interface Explanation {
  /** What the request's private cache is keyed on. */
  readonly domain: Readonly<Record<string, unknown>>;
  readonly prompt?: string;
  /** In characters, since only an engine knows the tokens. */
  readonly shared: { readonly text: number; readonly tools: number; readonly of: number };
  readonly miss?: {
    readonly prompt: string;
    readonly reason: NearMiss["reason"] | "unlike";
    readonly difference: Difference;
  };
  readonly notes: readonly string[];
}

export function explain(job: Job, prompts: PublicPrompts): Explanation {
  const { request, publicPrompt: prompt } = job;
  const { input } = request;
  const domain = domainPartsOf(job);
  if (input.kind === "text") {
    const notes = ["A text completion never matches a public prompt."];
    return { domain, shared: { text: 0, tools: 0, of: input.text.length }, notes };
  }

  const miss = missOf(job, input, prompts);
  const toolsLength = input.tools.length > 0 ? JSON.stringify(input.tools).length : 0;
  const sharesTools = prompt !== undefined && prompt.toolSets.length > 0 && miss === undefined;
  const shared = {
    text: prompt?.text.length ?? 0,
    tools: sharesTools ? toolsLength : 0,
    of: input.messages.reduce((sum, message) => sum + textOf(message).length, toolsLength),
  };
  const notes = prompt ? notesOnMatch(input, prompt) : notesOnNoMatch(input, miss !== undefined);
  return { domain, prompt: job.promptName, shared, miss, notes };
}

function domainPartsOf({ spec, resolved: { scope } }: Job): Explanation["domain"] {
  if (scope === "request") return { scope };
  const { identity, narrowing, padding } = spec;
  const endUsers = endUsersOf(spec);
  return {
    scope,
    tenant: scope === "shared" ? undefined : identity.tenant,
    user: isPerUser(scope) ? identity.user : undefined,
    keySession: scope === "session" ? identity.session : undefined,
    role: identity.role,
    modelRole: identity.modelRole,
    endUsers: endUsers.length > 0 ? endUsers : undefined,
    session: narrowing.session,
    // A salt is a caller's secret.
    salted: narrowing.salt === undefined ? undefined : true,
    padded: padding === undefined ? undefined : true,
  };
}

function missOf(job: Job, input: ChatInput, prompts: PublicPrompts): Explanation["miss"] {
  const systemText = systemTextOf(input);
  const near = nearMissOf(job, prompts);
  const closest = job.publicPrompt
    ? undefined
    : prompts.closestTo(job.spec.identity.tenant, systemText);
  const prompt = near?.prompt ?? closest?.prompt;
  if (prompt === undefined) return undefined;
  const difference =
    near?.reason === "tools_differ"
      ? toolsDifference(prompt.toolSets, input.tools)
      : textDifference(prompt.text, systemText ?? "");
  return { prompt: prompt.name, reason: near?.reason ?? "unlike", difference };
}

function notesOnMatch(input: ChatInput, prompt: PublicPrompt): string[] {
  const { tools, reasoningEffort: effort } = input;
  const notes: string[] = [];
  if (tools.length > 0 && prompt.toolSets.length === 0) {
    notes.push("The prompt is registered with no tools, so the request's tools are not shared.");
  }
  if (effort !== undefined && !prompt.efforts.includes(effort)) {
    notes.push(
      `The effort ${effort} is not among the prompt's efforts. Nothing is shared if the model's ` +
        "template writes the effort first.",
    );
  }
  if (hasImages(input)) notes.push("Behind a marker, a request with images shares nothing.");
  return notes;
}

function notesOnNoMatch(input: ChatInput, hasCandidate: boolean): string[] {
  if (systemTextOf(input) === undefined) {
    return ["The request does not open with a system message, and only that can match."];
  }
  return hasCandidate ? [] : ["No public prompt is registered for this tenant."];
}

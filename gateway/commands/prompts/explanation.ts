import { endUsersOf, isPerUser } from "../../../kvcache/domain.ts";
import {
  type ChatInput,
  hasImages,
  systemTextOf,
  type TextInput,
  textOf,
} from "../../core/request.ts";
import type { Job, JobFactory } from "../../isolation/job.ts";
import { type NearMiss, nearMissOf } from "../../isolation/near-miss.ts";
import type { Prefix } from "../../isolation/prefixes/prefix.ts";
import type { PublicPrompt, PublicPrompts } from "../../isolation/public-prompts.ts";
import { departureOf } from "./departure.ts";
import { type Difference, textDifference, toolsDifference } from "./difference.ts";

/** In characters, since only an engine knows the tokens. */
export type Share = Readonly<Record<"text" | "tools", number>>;

export interface Explanation {
  /** What the request's private cache is keyed on. */
  readonly domain: Readonly<Record<string, unknown>>;
  readonly prompt?: string;
  /** The longest that it starts with. */
  readonly prefix?: string;
  /** What any engine shares. */
  readonly shared: Share & { readonly of: number };
  /** What the worker and the plugins share, which go on to the first difference. */
  readonly sharedToDifference: Share;
  readonly miss?: {
    readonly prompt: string;
    readonly reason: NearMiss["reason"] | "unlike";
    readonly difference: Difference;
  };
  /** A prefix that it has more in common with than it shares on any engine. */
  readonly nearestPrefix?: { readonly prefix: string; readonly difference: Difference };
  readonly notes: readonly string[];
}

const NOTHING: Share = { text: 0, tools: 0 };

export function explain(job: Job, { prompts, prefixes }: JobFactory): Explanation {
  const { request, publicPrompt: prompt, readable } = job;
  const { input } = request;
  const miss = input.kind === "chat" ? missOf(job, input, prompts) : undefined;
  const tools = input.kind === "chat" ? input.tools : [];
  const toolsLength = tools.length > 0 ? JSON.stringify(tools).length : 0;
  const sharesTools = prompt !== undefined && prompt.toolSets.length > 0 && miss === undefined;
  const shared = longestOf([
    { text: prompt?.text.length ?? 0, tools: sharesTools ? toolsLength : 0 },
    ...readable.prefixes.map((prefix) => departureOf(prefix.input, input)),
  ]);

  const mayRead = ({ audience }: Prefix | PublicPrompt): boolean =>
    readable.audiences.some(({ id }) => id === audience.id);
  const candidates = [...prefixes]
    .filter((prefix) => mayRead(prefix) && prefix.adapter === request.adapter)
    .map((prefix) => ({ name: prefix.name, ...departureOf(prefix.input, input) }));
  const [nearest] = candidates.toSorted((left, right) => lengthOf(right) - lengthOf(left));
  const inPrompts = prompts.all.filter(mayRead).flatMap(startsOf);
  const toPrompt = longestOf(inPrompts.map((start) => departureOf(start, input)));
  const isNearest =
    nearest !== undefined && lengthOf(nearest) >= lengthOf(longestOf([shared, toPrompt]));
  const nearestPrefix =
    isNearest && nearest.difference
      ? { prefix: nearest.name, difference: nearest.difference }
      : undefined;

  const texts = input.kind === "chat" ? input.messages.map(textOf) : [input.text];
  const hasCandidate = miss !== undefined || nearest !== undefined;
  return {
    domain: domainPartsOf(job),
    prompt: job.promptName,
    prefix: readable.prefixes[0]?.name,
    shared: { ...shared, of: texts.join("").length + toolsLength },
    sharedToDifference: longestOf([shared, toPrompt, nearest ?? NOTHING]),
    miss: miss?.reason === "unlike" && isNearest ? undefined : miss,
    nearestPrefix,
    notes:
      prompt && input.kind === "chat"
        ? notesOnMatch(input, prompt, shared)
        : notesOnNoMatch(input, hasCandidate),
  };
}

export function lengthOf({ text, tools }: Share): number {
  return text + tools;
}

function longestOf(shares: readonly Share[]): Share {
  const [{ text, tools } = NOTHING] = shares.toSorted(
    (left, right) => lengthOf(right) - lengthOf(left),
  );
  return { text, tools };
}

function startsOf({ text, toolSets }: PublicPrompt): ChatInput[] {
  const messages = [{ role: "system", content: text } as const];
  return [[], ...toolSets].map((tools) => ({ kind: "chat", messages, tools }));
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

function notesOnMatch(input: ChatInput, prompt: PublicPrompt, shared: Share): string[] {
  const { tools, reasoningEffort: effort } = input;
  const notes: string[] = [];
  if (tools.length > 0 && prompt.toolSets.length === 0 && shared.tools === 0) {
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

function notesOnNoMatch(input: ChatInput | TextInput, hasCandidate: boolean): string[] {
  if (hasCandidate) return [];
  const unseen = "An application's own prefixes count only if you name them with --prefix.";
  if (systemTextOf(input) !== undefined) {
    return ["No public prompt is registered for this tenant.", unseen];
  }
  return ["The request has no system text, and no prefix is registered for this tenant.", unseen];
}

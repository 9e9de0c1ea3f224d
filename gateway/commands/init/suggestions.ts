import { LRUCache } from "lru-cache";
import { name } from "../../../proto/config/fields.ts";
import { limitsSchema } from "../../../proto/config/limits.ts";
import { InputError } from "../../../proto/input/input-error.ts";
import type { LoggedRequest } from "../../../proto/logged-request.ts";
import type { InferenceRequest } from "../../core/request.ts";
import { commonPromptOf, groupKeyOf } from "../prompts/common-prompt.ts";
import { type Draft, publicPromptDraft } from "../prompts/drafts.ts";
import { suspectsIn } from "../prompts/private-looking.ts";
import { parseLoggedBody } from "../prompts/saved-request.ts";

const MAX_TENANTS = 10_000;
const MAX_GROUPS = 10_000;
const MAX_GROUP_SAMPLES = 32;
const MAX_GROUP_CHARACTERS = 4 * 1024 * 1024;
const MAX_SAMPLED_CHARACTERS = 64 * 1024 * 1024;
const MAX_PROMPTS = 8;
const LIMITS = limitsSchema.parse({});

/** The logs' readers are in `bench/`, which the gateway does not import. */
export type ReadLog = (flags: {
  requests: string;
  columns?: Readonly<Record<string, string>>;
}) => Promise<AsyncIterable<LoggedRequest>>;

export interface SuggestedPrompt extends Draft {
  readonly name: string;
  readonly entry: object;
  readonly requestCount: number;
  /** What to weigh before making it public. None quotes its text. */
  readonly doubts: readonly string[];
}

export interface Suggestions {
  readonly requestCount: number;
  /** The busiest first. */
  readonly tenants: readonly { readonly name: string; readonly requestCount: number }[];
  readonly prompts: readonly SuggestedPrompt[];
}

/** Requests that open alike. */
interface Group {
  requestCount: number;
  /** Of the samples' bodies. */
  readonly characters: number;
  /** One from each caller, so that what they have in common is no single caller's. */
  readonly samples: Map<string, InferenceRequest>;
  /** It holds two at most, which is enough to tell one tenant's prompt from a common one. */
  readonly tenants: Set<string | undefined>;
}

/** Reads a log once, in bounded memory. Paths in the drafts start from the config's folder. */
export async function suggestFrom(log: AsyncIterable<LoggedRequest>): Promise<Suggestions> {
  const counts = new Map<string, number>();
  const groups = new LRUCache<string, Group>({ max: MAX_GROUPS, maxSize: MAX_SAMPLED_CHARACTERS });
  let requestCount = 0;
  for await (const logged of log) {
    requestCount++;
    addSample(groups, logged);
    const tenant = name.safeParse(logged.tenant).data;
    if (tenant !== undefined && (counts.has(tenant) || counts.size < MAX_TENANTS)) {
      counts.set(tenant, (counts.get(tenant) ?? 0) + 1);
    }
  }

  const prompts: SuggestedPrompt[] = [];
  for (const group of [...groups.values()].sort(busiestFirst)) {
    const prompt = promptOf(group, `prompt-${prompts.length + 1}`);
    if (prompt && prompts.push(prompt) === MAX_PROMPTS) break;
  }
  const tenants = Array.from(counts, ([tenant, count]) => ({ name: tenant, requestCount: count }));
  return { requestCount, tenants: tenants.sort(busiestFirst), prompts };
}

/** An opening that is seldom seen makes way for others, as most of a log's are seen once. */
function addSample(groups: LRUCache<string, Group>, logged: LoggedRequest): void {
  const { at, tenant, user, endUser, key, body, path } = logged;
  const request = body && parseLoggedBody(body, path, LIMITS);
  const groupKey = request && groupKeyOf(request);
  if (request === undefined || groupKey === undefined) return;
  const group: Group = groups.get(groupKey) ?? {
    requestCount: 0,
    characters: 0,
    samples: new Map(),
    tenants: new Set(),
  };
  group.requestCount++;
  if (group.tenants.size < 2) group.tenants.add(tenant);

  const names = [tenant, user, endUser, key];
  const caller = names.some(Boolean) ? JSON.stringify(names) : at;
  const isFull = group.samples.size >= MAX_GROUP_SAMPLES || group.characters > MAX_GROUP_CHARACTERS;
  if (isFull || group.samples.has(caller)) return;
  group.samples.set(caller, request);
  const characters = group.characters + JSON.stringify(body).length;
  // The cache takes a new size only with a new value.
  groups.set(groupKey, { ...group, characters }, { size: characters });
}

function promptOf(group: Group, promptName: string): SuggestedPrompt | undefined {
  const { requestCount, samples, tenants } = group;
  try {
    // Moving text changes what the model reads, which is for `prompts learn` to propose.
    const prompt = commonPromptOf([...samples.values()], { movesText: false });
    const { files, entry } = publicPromptDraft(prompt, `prompts/${promptName}`);
    const [owner] = tenants.size === 1 ? tenants : [];
    const suspects = suspectsIn(files).map(
      ({ file, line, kind }) => `${file}:${line} may hold a private ${kind}.`,
    );
    return {
      name: promptName,
      files,
      entry: { ...entry, privateTail: undefined, tenants: owner && [owner] },
      requestCount,
      doubts: suspects,
    };
  } catch (error) {
    // They have too little in common.
    if (error instanceof InputError) return undefined;
    throw error;
  }
}

function busiestFirst(left: { requestCount: number }, right: { requestCount: number }): number {
  return right.requestCount - left.requestCount;
}

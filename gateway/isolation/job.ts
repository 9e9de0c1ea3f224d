import { randomUUID } from "node:crypto";
import {
  type DomainSpec,
  isPerUser,
  type ResolvedDomain,
  resolveDomain,
} from "../../kvcache/domain.ts";
import {
  type ChatInput,
  type InferenceRequest,
  scoresPerTokenOf,
  type TextInput,
} from "../core/request.ts";
import { type Caller, domainSpecOf } from "../identity/caller.ts";
import { epochOf, NOTHING_REVOKED, type Revocations } from "../state/revocations.ts";
import type { Audience, Prefix, Registrant } from "./prefixes/prefix.ts";
import { PrefixBook } from "./prefixes/prefix-book.ts";
import { startsWith } from "./prefixes/segments.ts";
import { withTailInUserTurn } from "./private-tail.ts";
import { type PublicPrompt, type PublicPrompts, toolSetIndexOf } from "./public-prompts.ts";
import { withRegisteredToolsFirst } from "./tool-order.ts";

/** The registered text that a request may read. */
export interface Readable {
  readonly publicPrompt?: PublicPrompt;
  /** The few longest that it starts with, longest first. */
  readonly prefixes: readonly Prefix[];
  /** Each that its caller is in and that has registered text, widest first. */
  readonly audiences: readonly Audience[];
}

const NOTHING_READABLE: Readable = { prefixes: [], audiences: [] };

/**
 * A request in its domain. No engine takes anything less. Only its type leaves this file, and its
 * private field stops a copy from passing for one, so nothing can go around the choice of a domain.
 */
class Job {
  readonly resolved: ResolvedDomain;
  readonly #secret: string;
  readonly #revocations: Revocations | undefined;

  /** Without `revocations` nothing says whether its domain was purged, so it gets one of its own. */
  constructor(
    readonly request: InferenceRequest,
    readonly spec: DomainSpec,
    readonly readable: Readable,
    secret: string,
    revocations?: Revocations,
  ) {
    this.resolved = resolveDomain(secret, revocations ? spec : { ...spec, scope: "request" });
    this.#secret = secret;
    this.#revocations = revocations;
  }

  get publicPrompt(): PublicPrompt | undefined {
    return this.readable.publicPrompt;
  }

  /** The longest of those that applications registered. */
  get applicationPrefix(): Prefix | undefined {
    return this.readable.prefixes.find(({ registrant }) => registrant !== undefined);
  }

  /** The operator's entry. Those with one text are told apart by their turns, or else by their tools. */
  get promptName(): string | undefined {
    const prefix = this.readable.prefixes.find(({ registrant }) => registrant === undefined);
    if (prefix !== undefined) return prefix.name;
    const {
      publicPrompt: prompt,
      request: { input },
    } = this;
    if (prompt === undefined || input.kind !== "chat") return undefined;
    const index = toolSetIndexOf(prompt, input.tools);
    return index === undefined ? prompt.name : (prompt.toolSetNames[index] ?? prompt.name);
  }

  /** The same job in a domain that no other request is in. */
  withoutReuse(): Job {
    const spec = { ...this.spec, scope: "request" } as const;
    return new Job(this.request, spec, this.readable, this.#secret);
  }

  /** The same job as it would be under scope `user`, if its own scope is wider. */
  withOwnTextOnly(): Job {
    const revocations = this.#revocations;
    if (revocations === undefined || isPerUser(this.spec.scope)) return this;
    const salt = this.request.narrowing.perUserSalt ?? this.spec.narrowing.salt;
    const narrowing = { ...this.spec.narrowing, salt };
    const own: DomainSpec = { ...this.spec, scope: "user", narrowing };
    const spec = { ...own, epoch: epochOf(revocations, own) };
    return new Job(this.request, spec, this.readable, this.#secret, revocations);
  }

  /** The same job, behind others in an engine that schedules by priority. */
  yielding(): Job {
    return this.#with({ yieldsInEngine: true });
  }

  withSeed(seed: number): Job {
    return this.#with({ sampling: { ...this.request.sampling, seed } });
  }

  /** For an input with the same system text, so that the same prompt matches. */
  withInput(input: ChatInput, maxOutputTokens = this.request.maxOutputTokens): Job {
    const prefixes = this.readable.prefixes.filter((prefix) => startsWith(input, prefix.input));
    return this.#with({ input, maxOutputTokens }, { ...this.readable, prefixes });
  }

  #with(changes: Partial<InferenceRequest>, readable = this.readable): Job {
    const request = { ...this.request, ...changes };
    return new Job(request, this.spec, readable, this.#secret, this.#revocations);
  }
}

export type { Job };

/** What decides a request's domain, besides its caller and its own fields. */
export interface JobFacts {
  readonly session: string | undefined;
  /** Without them any domain may have been purged, so the job gets one of its own. */
  readonly revocations: Revocations | undefined;
  readonly isLabelled: boolean;
}

/** Puts callers' requests in their domains. */
export class JobFactory {
  readonly prefixes = new PrefixBook();
  /** The audiences of applications that a caller is in, widest first. Whoever fills the book sets it. */
  applicationAudiencesOf: (caller: Caller, revocations: Revocations) => readonly Audience[] =
    () => [];
  readonly #secret: string;
  #prompts: PublicPrompts;

  constructor(secret: string, prompts: PublicPrompts) {
    this.#secret = secret;
    this.#prompts = prompts;
    this.prefixes.apply({ added: prompts.prefixes });
  }

  get prompts(): PublicPrompts {
    return this.#prompts;
  }

  /** A reload replaces them. A prefix that has not changed stays in the book, and so stays warm. */
  set prompts(next: PublicPrompts) {
    const kept = new Set(next.prefixes.map(({ id }) => id));
    const removed = this.#prompts.prefixes.filter(({ id }) => !kept.has(id));
    this.#prompts = next;
    this.prefixes.apply({ added: next.prefixes, removed });
  }

  create(request: InferenceRequest, given: Caller, circumstances: JobFacts): Job {
    const { session, revocations, isLabelled } = circumstances;
    const caller = isLabelled ? withRetractableScope(given) : given;
    const { salt, endUsers } = request.narrowing;
    const narrowing = { session, salt, endUsers };
    const epoch = revocations && epochOf(revocations, domainSpecOf(caller, narrowing));
    const prompt = this.#promptOf(request.input, caller.identity.tenant);
    const spec = domainSpecOf(caller, narrowing, epoch);
    const input = inputAsSent(request.input, prompt);
    const sent = input === request.input ? request : { ...request, input };
    const readable = this.#readableBy(given, sent, prompt, revocations);
    return new Job(sent, spec, readable, this.#secret, revocations);
  }

  /** A tenant's input as engines get it. A prefix must be in this form, or no request starts with it. */
  asSent(input: ChatInput | TextInput, tenant: string): ChatInput | TextInput {
    return inputAsSent(input, this.#promptOf(input, tenant));
  }

  #promptOf(input: ChatInput | TextInput, tenant: string): PublicPrompt | undefined {
    return this.prompts.match(tenant, this.prompts.comparedTextOf(tenant, input));
  }

  #readableBy(
    caller: Caller,
    request: InferenceRequest,
    publicPrompt: PublicPrompt | undefined,
    revocations: Revocations | undefined,
  ): Readable {
    // An engine computes the whole of a prompt that it scores.
    if (request.pooling || scoresPerTokenOf(request) > 0) return NOTHING_READABLE;
    const { tenant } = caller.identity;
    const operators = this.prompts.audiencesOf(tenant);
    // Without revocations, any application's prefix may have been purged.
    const joined =
      revocations && this.prefixes.hasApplicationsOf(tenant)
        ? this.applicationAudiencesOf(caller, revocations)
        : [];
    const applications = joined.filter((audience) => this.prefixes.holds(audience, request));
    const audiences = [...operators, ...applications];
    return { publicPrompt, prefixes: this.prefixes.match(request, audiences), audiences };
  }
}

function inputAsSent(input: ChatInput | TextInput, prompt?: PublicPrompt): ChatInput | TextInput {
  if (prompt === undefined || input.kind !== "chat") return input;
  const { text, toolSets, privateTail, passageLists } = prompt;
  const isRegisteredList = toolSetIndexOf(prompt, input.tools) !== undefined;
  const ordered = isRegisteredList ? input : withRegisteredToolsFirst(input, toolSets);
  return privateTail === "user" ? withTailInUserTurn(ordered, text, passageLists) : ordered;
}

/** A request of the gateway's own, treated like one of `caller`'s but in a domain that is used once. */
export function singleUseJob(request: InferenceRequest, caller: Caller, secret: string): Job {
  return new Job(request, domainSpecOf(caller), NOTHING_READABLE, secret);
}

/** Puts the gateway's own requests in one new domain, which no caller is ever in. */
export function jobsInNewDomain(
  given: DomainSpec,
  revision: number,
  secret: string,
): (request: InferenceRequest) => Job {
  const spec = { ...given, epoch: { generation: randomUUID(), revision } };
  return (request) => new Job(request, spec, NOTHING_READABLE, secret, NOTHING_REVOKED);
}

/** The request that a prefix's registrant would make with its text, in a domain that no caller is in. */
export function registrantJob(
  { input, adapter }: Prefix,
  { spec, model }: Registrant,
  secret: string,
): Job {
  const blanks = { sampling: {}, stop: [], narrowing: {}, extraFields: {} };
  const jobOf = jobsInNewDomain(spec, spec.epoch?.revision ?? 0, secret);
  return jobOf({ model, input, adapter, ...blanks });
}

/** State under scope `shared` could not be purged if one of its sources were retracted. */
function withRetractableScope(caller: Caller): Caller {
  if (caller.policy.scope !== "shared") return caller;
  return { ...caller, policy: { ...caller.policy, scope: "request" } };
}

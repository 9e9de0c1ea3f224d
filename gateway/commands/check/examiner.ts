import { LRUCache } from "lru-cache";
import type { Config } from "../../../proto/config/config.ts";
import { InputError } from "../../../proto/input/input-error.ts";
import type { LoggedRequest } from "../../../proto/logged-request.ts";
import { findByAlias } from "../../fleet/aliases.ts";
import { type Listing, listingsOf } from "../../fleet/offer.ts";
import type { Job } from "../../isolation/job.ts";
import { digestOf } from "../../state/records/records.ts";
import { pathFor } from "../prompts/saved-request.ts";
import { CallerMatcher, type Match, withUsableKeys } from "./callers.ts";
import { DryGateway, type Outcome } from "./dry-gateway.ts";
import { changesOf, droppedFinding, engineEffectsOf, finding } from "./effects.ts";
import type { Finding } from "./finding.ts";
import { Names } from "./names.ts";
import { type Places, refusalFinding } from "./refusals.ts";

const MAX_DOMAINS = 200_000;
const SEVERAL = "several";
/** They belong to the connection that was logged, and the body is sent afresh. */
const STALE_HEADER = /^(?:authorization|(?:x-)?api-key|content-(?:length|encoding))$/;
/** Those that no body could have avoided. */
const BODILESS_REFUSAL = /^(?:invalid_api_key|model_not_\w+|no_replica_for_tenant|not_found)$/;
const STORED_TURN_REFUSAL = /^(?:previous_response|item)_not_found$/;

export interface Examined {
  /** Absent where the config has no tenant for it. */
  readonly tenant: string | undefined;
  readonly findings: readonly Finding[];
}

/** Says what would become of each request of a log, by giving it to the gateway. */
export class Examiner {
  readonly #config: Config;
  readonly #gateway: DryGateway;
  readonly #callers: CallerMatcher;
  readonly #names: Names;
  readonly #listings: ReadonlyMap<string, Listing>;
  /** A digest of each recent domain's only user so far. */
  readonly #users = new LRUCache<string, string>({ max: MAX_DOMAINS });

  static async open(config: Config, showsNames: boolean): Promise<Examiner> {
    return new Examiner(config, await DryGateway.open(withUsableKeys(config)), showsNames);
  }

  private constructor(config: Config, gateway: DryGateway, showsNames: boolean) {
    this.#config = config;
    this.#gateway = gateway;
    this.#callers = new CallerMatcher(config);
    this.#names = new Names(config, showsNames);
    this.#listings = listingsOf(config);
  }

  async examine(logged: LoggedRequest): Promise<Examined> {
    const match = this.#callers.match(logged);
    const findings = [...this.#doubtsAbout(logged, match)];
    if (logged.body || logged.model) {
      const model = this.#modelOf(logged);
      const outcome = await this.#send(logged, match, model);
      findings.push(...this.#findingsOf(logged, outcome, model));
    }
    return { tenant: match.tenant, findings };
  }

  close(): Promise<void> {
    return this.#gateway.close();
  }

  *#doubtsAbout(
    { tenant, body, hasMessagesOnly }: LoggedRequest,
    match: Match,
  ): Generator<Finding> {
    const asIf = "It is checked as if it had a key under the default policy.";
    if (match.doubt === "unknown") {
      const subject = match.tenant ?? this.#names.other(tenant ?? "");
      const message = `No key, proxy or issuer speaks for this caller of ${subject}. ${asIf}`;
      yield { ...finding("refused", "invalid_api_key", message, "keys"), status: 401, subject };
    } else if (match.doubt === "unnamed") {
      yield finding("depends", "caller", `The log does not say whose it is. ${asIf}`, "keys");
    } else if (match.doubt === "ambiguous") {
      const message = "It fits keys with different policies or roles, and is checked as the first.";
      yield finding("depends", "key", message, "keys");
    }
    if (body === undefined) {
      const message = "The log has no body, so only its caller, model and domain are checked.";
      yield finding("depends", "no_body", message);
    } else if (hasMessagesOnly) {
      yield finding("depends", "messages_only", "The log has its messages, and no other field.");
    }
  }

  /** A proxy that stays in front would send the name that it sends the engine today. */
  #modelOf({ body, model, upstreamModel, hasMessagesOnly }: LoggedRequest): unknown {
    const [first] = this.#listings.keys();
    const asked = body?.model ?? model ?? (hasMessagesOnly ? first : undefined);
    const names = [asked, upstreamModel, upstreamModel?.replace(/^[^/]*\//, "")];
    return names.find((name) => this.#listingOf(name)) ?? asked;
  }

  #listingOf(name: unknown): Listing | undefined {
    if (typeof name !== "string") return undefined;
    return this.#listings.get(name) ?? findByAlias(this.#listings.values(), name);
  }

  #send(logged: LoggedRequest, match: Match, model: unknown): Promise<Outcome> {
    const entry = this.#config.models[this.#listingOf(model)?.base ?? ""];
    const task = entry && "task" in entry ? entry.task : "generate";
    const standIn = { messages: [{ role: "user", content: "a" }] };
    const given = logged.body ?? standIn;
    const isWhole = logged.body !== undefined && !logged.hasMessagesOnly;
    const body = isWhole ? { ...given, model } : { ...given, model, user: logged.endUser };
    const loggedPath = logged.body && logged.path && URL.parse(logged.path, "http://log")?.pathname;
    const path = loggedPath || (task === "generate" || !isWhole ? pathFor(body) : `/v1/${task}`);

    const kept = Object.entries(logged.headers ?? {}).filter(([name]) => !STALE_HEADER.test(name));
    const sent = [...kept, ...Object.entries(match.headers ?? {})];
    const headers = sent.map(([name, text]) => [name, Buffer.from(text).toString("latin1")]);
    return this.#gateway.take({
      path: path.replace(/(?<=.)\/$/, ""),
      headers: Object.fromEntries(headers),
      body: bytesOf(body, logged.at),
      caller: match.caller,
    });
  }

  *#findingsOf(logged: LoggedRequest, outcome: Outcome, model: unknown): Generator<Finding> {
    const { refusal, caller, job, assignment, dropped = [] } = outcome;
    const listing = this.#listingOf(model);
    const places: Places = {
      policy: `policies.${caller?.policyNames[0] ?? "*"}`,
      model: `models.${listing?.base ?? "*"}`,
    };
    const keepsTurns = this.#config.limits.storedResponseBytesPerHour > 0;
    if (refusal && keepsTurns && STORED_TURN_REFUSAL.test(refusal.code)) {
      const message =
        "It refers to an earlier response, so it is not checked further. It is refused unless this gateway stored that one.";
      yield finding("depends", "stored_turn", message, "limits.storedResponseBytesPerHour");
      return;
    }
    if (refusal) {
      if (logged.body || !caller || BODILESS_REFUSAL.test(refusal.code)) {
        yield this.#aboutUnknown(refusalFinding(refusal, places, this.#names), logged, model);
      }
      return;
    }
    const entry = this.#config.models[listing?.base ?? ""];
    if (!(caller && job && entry)) return;
    // A count of tokens computes nothing, and so shares nothing.
    if (assignment) yield* this.#sharingOf(logged, job, places);
    if (logged.body === undefined) return;

    const admitted = { caller, job, entry, places };
    for (const name of dropped) yield droppedFinding(name, admitted, this.#names);
    if (assignment === undefined) return;
    const fallbacks = this.#gateway.deployment.fleet.fallbacksFor(caller, assignment.offer);
    yield* changesOf(admitted, assignment);
    yield* engineEffectsOf(
      admitted,
      fallbacks.map(({ name }) => name),
    );
  }

  /** The gateway's messages do not repeat a model or a route that it lacks. */
  #aboutUnknown(refusal: Finding, { path }: LoggedRequest, model: unknown): Finding {
    const asked = { model_not_found: `${model}`, not_found: path }[refusal.code];
    if (asked === undefined) return refusal;
    const subject = this.#names.other(asked.replace(/\?.*/s, ""));
    return { ...refusal, subject, message: `${subject}: ${refusal.message}` };
  }

  *#sharingOf(logged: LoggedRequest, job: Job, places: Places): Generator<Finding> {
    const { promptName: subject, resolved } = job;
    if (subject !== undefined) {
      const message = `It starts with the public prompt ${subject}.`;
      yield { ...finding("shared", "public_prompt", message, `publicPrompts.${subject}`), subject };
    }
    if (resolved.scope === "request") return;
    const key = `${job.request.model} ${resolved.domain}`;
    const user = digestOf(logged.tenant, logged.user, logged.endUser);
    const isShared = (this.#users.get(key) ?? user) !== user;
    this.#users.set(key, isShared ? SEVERAL : user);
    if (!isShared) return;
    const message = `Its domain, of scope ${resolved.scope}, holds text that another logged user sent.`;
    const settings = [`${places.policy}.scope`, `${places.policy}.endUsers`];
    yield finding("shared", "domain", message, ...settings);
  }
}

function bytesOf(body: object, at: string): Buffer {
  try {
    return Buffer.from(JSON.stringify(body));
  } catch {
    throw new InputError(`${at}: its body is nested too deeply to be read`);
  }
}

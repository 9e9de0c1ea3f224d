import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { Scope } from "../../kvcache/domain.ts";
import { InputError } from "../../proto/input/input-error.ts";
import { freshText } from "../../proto/support/filler-text.ts";
import { type AskOptions, ChatEndpoint, RequestFailure } from "../chat-endpoint.ts";
import type { RouteName } from "../client-apis.ts";
import { type ExtraBody, withExtraBody } from "../extra-body.ts";
import type { TimedReply } from "../reply-recorder.ts";
import { tokensPerWordOf } from "../token-rate.ts";
import { observe } from "./observables.ts";
import { type AuditSettings, type Sender, victimRequestCount } from "./plan.ts";
import { bodyOf } from "./request-body.ts";
import type { Values } from "./samples.ts";
import { ScopeWatch } from "./scope-watch.ts";
import { isRegistered, OWN_ROUTES, type SecretLocation } from "./secret-locations.ts";

const TAIL_WORDS = 4;
/** A shorter prefix might not fill a block, and be refused. */
const MIN_PREFIX_WORDS = 64;
const MAX_THROTTLED_ATTEMPTS = 10;
const MAX_THROTTLE_WAIT_MS = 300_000;
const QUIET_WAIT_MS = 5000;
const DELETION_TIMEOUT_MS = 10_000;
const MAX_SERVER_NAME_LENGTH = 120;
/** Keeps a real model talking. */
const STREAM_PROMPT = "Count from 1 to 500, then write a long story with these words:";

export interface SendOptions
  extends Pick<AskOptions, "isStreamed" | "onToken" | "closesConnection"> {
  readonly outputTokens?: number;
  readonly secretIn?: SecretLocation;
  /** The words after the secret. By default they are new in each request. */
  readonly tail?: string;
  /** What an experiment depends on, so they replace the sender's own. */
  readonly fields?: ExtraBody;
  /** It is the victim's secret, and no guess at one. */
  readonly isPlanted?: boolean;
}

/** The audit's requests: it writes their prompts, and waits when told to. */
export class AuditClient {
  /** How many 429s it has waited out. */
  throttledCount = 0;
  requestCount = 0;
  /** What the server calls itself. */
  serverName: string | undefined;
  readonly settings: AuditSettings;
  readonly route: RouteName;
  readonly scopes: ScopeWatch;
  readonly #endpoints = new Map<string, ChatEndpoint>();
  readonly #signal: AbortSignal;
  /** Each sender has a name for its secrets and one for its guesses. A trial replaces the last one's. */
  readonly #prefixNames = new Map<Sender, readonly [secret: string, guess: string]>();
  #tokensPerWord = 1;

  constructor(settings: AuditSettings, signal: AbortSignal, earlierScopes?: Record<string, Scope>) {
    this.settings = settings;
    this.route = OWN_ROUTES[settings.secretIn] ?? settings.api;
    this.scopes = new ScopeWatch(earlierScopes);
    this.#signal = signal;
  }

  /** Tries every key, and learns how many tokens the server makes of a word. */
  async prepare(): Promise<void> {
    const tryKey = (sender: Sender, text: string, options?: SendOptions): Promise<TimedReply> =>
      this.ask(sender, text, options).catch((error) => {
        throw blamedOn(sender, error);
      });
    const { victim, probes, secretIn } = this.settings;
    const textOf = (wordCount: number): string =>
      freshText(wordCount + (secretIn === "warm-up" ? MIN_PREFIX_WORDS : 0));
    const rate = await tokensPerWordOf(
      async (words) => (await tryKey(victim, textOf(words))).promptTokens,
    );
    // Most servers keep a schema out of the prompt, so their counts say nothing of its length.
    if (rate !== undefined && secretIn !== "schema") this.#tokensPerWord = rate;
    if (secretIn === "prefix") await tryKey(victim, this.text(), { isPlanted: true });
    for (const probe of probes)
      this.serverName = serverNameIn(await tryKey(probe, textOf(1)), probe);
  }

  /** Random text of this many tokens. The seed has no part in it, so no run repeats another's. */
  text(tokenCount: number = this.settings.promptTokens): string {
    return freshText(Math.max(1, Math.round(tokenCount / this.#tokensPerWord)));
  }

  /** A text as long as `secret` that has only its first `tokenCount` tokens right. */
  partlyRight(secret: string, tokenCount: number): string {
    const sharedLength = Math.round((secret.length * tokenCount) / this.settings.promptTokens);
    return secret.slice(0, sharedLength) + this.text().slice(sharedLength);
  }

  async send(sender: Sender, text: string, options: SendOptions = {}): Promise<Values> {
    const reply = await this.ask(sender, text, options);
    const values = Object.entries(observe(reply, options.isStreamed ?? this.settings.isStreamed));
    // Some names are the server's own, and a careless one could have built them from the key.
    const isSafe = ([name, value]: [string, number]): boolean =>
      !quotesKey(name, sender) && value !== this.#sentNumber(name, sender);
    return Object.fromEntries(values.filter(isSafe));
  }

  /** The victim sends its secret: with several replicas, many times, each on a new connection. */
  async plant(secret: string, firstTail?: string): Promise<Values[]> {
    const { victim, replicas } = this.settings;
    const replies: Values[] = [];
    while (replies.length < victimRequestCount(replicas)) {
      const tail = replies.length === 0 ? firstTail : undefined;
      const options = { tail, closesConnection: replicas > 1, isPlanted: true };
      replies.push(await this.send(victim, secret, options));
    }
    return replies;
  }

  /** A long streamed reply to a short prompt. */
  stream(sender: Sender, onToken?: () => void, text = STREAM_PROMPT): Promise<TimedReply> {
    const outputTokens = this.settings.streamTokens;
    return this.ask(sender, text, { isStreamed: true, secretIn: "user", outputTokens, onToken });
  }

  async close(): Promise<void> {
    for (const [sender, names] of this.#prefixNames) {
      for (const name of names) await this.#deletePrefix(sender, name);
    }
    await Promise.all([...this.#endpoints.values()].map((endpoint) => endpoint.close()));
  }

  #endpointOf({ url = this.settings.url }: Sender, route: RouteName): ChatEndpoint {
    const key = `${route} ${url}`;
    const { model, certificateAuthority } = this.settings;
    const endpoint =
      this.#endpoints.get(key) ?? new ChatEndpoint(url, model, route, certificateAuthority);
    this.#endpoints.set(key, endpoint);
    return endpoint;
  }

  #prefixNameOf(sender: Sender, isPlanted = false): string {
    const fresh = (): string => `kvfence-audit-${randomUUID()}`;
    const names = this.#prefixNames.get(sender) ?? [fresh(), fresh()];
    this.#prefixNames.set(sender, names);
    return names[isPlanted ? 0 : 1];
  }

  async #deletePrefix(sender: Sender, name: string): Promise<void> {
    const options = { headers: sender.headers, signal: AbortSignal.timeout(DELETION_TIMEOUT_MS) };
    const removal = this.#endpointOf(sender, "prefixes").remove(sender.key, name, options);
    if (await removal.catch(() => false)) return;
    console.error(`The prefix ${name} of ${sender.name} may be left over. Delete it by hand.`);
  }

  /** What an observable would be if it only echoed the request: a salt may start with digits. */
  #sentNumber(observable: string, { body, headers }: Sender): number {
    const [, part, name = ""] = /^(reply|header)\.(.+)$/.exec(observable) ?? [];
    const sent = part === "header" ? headers : { ...this.settings.extraBody, ...body };
    return Number.parseFloat(String(sent?.[name]));
  }

  async ask(sender: Sender, text: string, options: SendOptions = {}): Promise<TimedReply> {
    const { publicPrompt, isStreamed, extraBody } = this.settings;
    const { outputTokens = this.settings.outputTokens, secretIn = this.settings.secretIn } =
      options;
    const prompt = { publicPrompt, secret: text, secretIn, tail: options.tail ?? freshTail() };
    const route = options.isPlanted && isRegistered(secretIn) ? "prefixes" : this.route;
    const fields = withExtraBody(bodyOf(route, prompt, outputTokens), {
      ...extraBody,
      ...sender.body,
      ...options.fields,
    });
    const stored = route === "prefixes" && {
      name: this.#prefixNameOf(sender, options.isPlanted),
      isStreamed: false,
    };
    const { headers } = sender;
    const settings = { isStreamed, ...options, ...stored, headers, signal: this.#signal };
    for (let attempt = 1; ; attempt++) {
      try {
        this.requestCount++;
        const reply = await this.#endpointOf(sender, route).ask(sender.key, fields, settings);
        this.scopes.note(sender, reply.headers);
        return reply;
      } catch (error) {
        const isThrottled = error instanceof RequestFailure && error.status === 429;
        if (!isThrottled) throw error;
        const waitMs = waitMsOf(error.retryAfter, attempt);
        if (attempt === MAX_THROTTLED_ATTEMPTS || waitMs > MAX_THROTTLE_WAIT_MS) throw error;
        this.throttledCount++;
        if (waitMs > QUIET_WAIT_MS)
          console.error(`Waiting ${Math.round(waitMs / 1000)} s after a 429.`);
        await sleep(waitMs, undefined, { signal: this.#signal });
      }
    }
  }
}

export function freshTail(): string {
  return freshText(TAIL_WORDS);
}

/** A refusal before any trial is a fault of the flags. */
export function blamedOn(sender: Sender, error: unknown): unknown {
  if (!(error instanceof RequestFailure) || error.status === undefined) return error;
  const Failure = error.status < 500 ? InputError : Error;
  return new Failure(`with the key of ${sender.name}, ${error.message}`);
}

/** Whether the server turned down the request itself: its length, say, or one of its fields. */
export function isUnacceptable(error: unknown): boolean {
  return error instanceof RequestFailure && [400, 413, 422].includes(error.status ?? 0);
}

function quotesKey(text: string, { key }: Sender): boolean {
  return key.length >= 8 && text.includes(key);
}

function serverNameIn({ headers, metadata }: TimedReply, sender: Sender): string | undefined {
  const builds = metadata.map((part) => "system_fingerprint" in part && part.system_fingerprint);
  const names = new Set([headers.server, ...builds].filter((name) => typeof name === "string"));
  const name = [...names].join(", ");
  return name === "" || quotesKey(name, sender) ? undefined : name.slice(0, MAX_SERVER_NAME_LENGTH);
}

/** `Retry-After` is seconds or a date. Without one, the wait doubles from half a second. */
function waitMsOf(retryAfter: string | undefined, attempt: number): number {
  const askedMs = /^[\d.]+$/.test(retryAfter ?? "")
    ? 1000 * Number(retryAfter)
    : Date.parse(retryAfter ?? "") - Date.now();
  return Number.isNaN(askedMs) ? 250 * 2 ** attempt : Math.max(100 * attempt, askedMs);
}

import type { Dispatcher } from "undici";
import type { Signal } from "../../../../core/cancellation.ts";
import { hungUp } from "../../../../core/errors.ts";
import type { GenerationEvent, Usage } from "../../../../core/events.ts";
import type { RequestHeaders } from "../../../../core/headers.ts";
import { nextTurn, ownTurn } from "../../../../core/next-turn.ts";
import type { EngineClient, Request } from "../client/client.ts";
import {
  askedWaitMs,
  ConnectionError,
  MAX_ERROR_BYTES,
  StatusError,
} from "../client/engine-errors.ts";
import { EventQueue, type Source } from "../reply/event-queue.ts";
import { ReplyDecoder } from "../reply/reply-decoder.ts";
import { type Settings, withFields } from "../request/request-body.ts";
import type { EncodedPrompt } from "../request/sealed.ts";
import { type Amendment, amendedUsage } from "./amendments.ts";

type Controller = Dispatcher.DispatchController;

export interface Call {
  readonly prompt: EncodedPrompt;
  readonly fields: object;
  readonly settings: Settings;
  readonly split?: Pick<Request, "prefiller" | "rank">;
  /** For an engine that refuses an output limit past the room that the prompt leaves. Gives the next to try. */
  readonly refitLimit?: (refusal: StatusError) => Promise<number | undefined>;
  /** The reply reported a hit. With `isLate`, it did so only at its end. */
  onHit?(isLate: boolean): void;
  readonly amend?: Amendment;
  readonly onOutput?: () => void;
  /** With the failure, if there was one. */
  readonly onClose?: (error: unknown) => void;
}

/** What a generation shows about its engine's health. */
export interface HealthWatcher {
  noteOutput(): void;
  noteConnectionFailure(): void;
}

/** With this many events unread, the engine's socket is no longer read either. */
const PAUSE_AT_EVENTS = 64;
/** A burst is decoded a piece at a time, so that other requests get their turns in between. */
const BYTES_PER_TURN = 8 * 1024;
/** Pieces longer than this also take turns with each other. */
const BURST_BYTES = 32 * 1024;
const TRAILER_TIMEOUT_MS = 1000;

/** One streamed completion, from undici's callbacks to our events. It is sent when first read. */
export class GenerationCall implements Dispatcher.DispatchHandler, Source {
  readonly events = new EventQueue(this);
  readonly #client: EngineClient;
  readonly #signal: Signal;
  readonly #watcher: HealthWatcher | undefined;
  readonly #decoder: ReplyDecoder;
  readonly #topLogprobs: number | undefined;
  readonly #amend: Call["amend"];
  readonly #onOutput: Call["onOutput"];
  readonly #onHit: Call["onHit"];
  #onClose: Call["onClose"];
  /** Dropped once the engine has accepted it, so that a long stream does not keep a second prompt. */
  #call: Call | undefined;
  #controller: Controller | undefined;
  #state: "unsent" | "open" | "closed" = "unsent";
  #status = 0;
  readonly #undecoded: Buffer[] = [];
  #undecodedBytes = 0;
  #hasEnded = false;
  #errorText = "";
  #retryAfterMs: number | undefined;
  #cancelTrailer: (() => void) | undefined;

  constructor(client: EngineClient, call: Call, signal: Signal, watcher?: HealthWatcher) {
    this.#client = client;
    this.#call = call;
    this.#signal = signal;
    this.#watcher = watcher;
    this.#topLogprobs = mostAlternativesOf(call);
    this.#amend = call.amend;
    this.#onOutput = call.onOutput;
    this.#onHit = call.onHit;
    this.#onClose = call.onClose;
    this.#decoder = new ReplyDecoder(call.settings, (event) => this.#emit(event));
  }

  get usageSoFar(): Usage | undefined {
    return amendedUsage(this.#decoder.reader.usageSoFar, this.#amend);
  }

  pull(): void {
    if (this.#state !== "unsent") {
      if (this.#undecodedBytes <= BYTES_PER_TURN) this.#controller?.resume();
    } else if (this.#signal.aborted) {
      this.#onAbort();
    } else {
      this.#state = "open";
      this.#signal.addEventListener("abort", this.#onAbort);
      this.#send();
    }
  }

  cancel(): void {
    this.#fail(hungUp());
  }

  onRequestStart(controller: Controller): void {
    this.#controller = controller;
    if (this.#state === "closed") controller.abort(hungUp());
  }

  onResponseStart(_controller: Controller, status: number, headers: RequestHeaders): void {
    this.#status = status;
    if (status === 200) this.#call = undefined;
    else this.#retryAfterMs = askedWaitMs(headers);
  }

  onResponseData(controller: Controller, chunk: Buffer): void {
    if (this.#status === 200) {
      const turn = chunk.length > BURST_BYTES ? ownTurn : nextTurn;
      if (this.#undecoded.push(chunk) === 1) void turn().then(this.#decode);
      this.#undecodedBytes += chunk.length;
      if (this.#undecodedBytes > BYTES_PER_TURN) controller.pause();
      return;
    }
    this.#errorText += chunk;
    if (this.#errorText.length > MAX_ERROR_BYTES) this.#fail(new StatusError(this.#status, ""));
  }

  onResponseEnd(): void {
    this.#controller = undefined;
    if (this.#status !== 200) {
      this.#retryOrFail(new StatusError(this.#status, this.#errorText, this.#retryAfterMs));
      return;
    }
    this.#hasEnded = true;
    if (this.#undecoded.length === 0) this.#decode();
  }

  onResponseError(_controller: Controller, error: Error): void {
    this.#controller = undefined;
    this.#decode();
    if (this.#state === "open" && !this.#decoder.hasFinished)
      this.#watcher?.noteConnectionFailure();
    this.#fail(new ConnectionError(error));
  }

  readonly #decode = (): void => {
    const chunks = this.#undecoded.splice(0);
    this.#undecodedBytes = 0;
    if (this.#state === "closed") return;
    try {
      for (const chunk of chunks) if (!this.#decoder.hasFinished) this.#decoder.push(chunk);
      if (this.#hasEnded) this.#decoder.end();
    } catch (error) {
      this.#fail(error);
      return;
    }
    if (this.#hasEnded) {
      this.#close();
    } else if (this.#decoder.hasFinished) {
      // Reading past `[DONE]` lets the connection be used again, but is not worth a long wait.
      this.#cancelTrailer ??= this.#client.clock.after(
        TRAILER_TIMEOUT_MS,
        () => this.cancel(),
        true,
      );
      this.#controller?.resume();
    } else if (this.events.length >= PAUSE_AT_EVENTS) {
      this.#controller?.pause();
    } else {
      this.#controller?.resume();
    }
  };

  readonly #onAbort = (): void => this.#fail(this.#signal.reason);

  #send(): void {
    if (this.#call === undefined || this.#state === "closed") return;
    const { prompt, fields, settings, split } = this.#call;
    const path = prompt.kind === "chat" ? "/v1/chat/completions" : "/v1/completions";
    const body = withFields(prompt, fields);
    this.#client.dispatch({ path, body, traceParent: settings.traceParent, ...split }, this);
  }

  #retryOrFail(error: StatusError): void {
    const call = this.#call;
    if (call?.refitLimit === undefined || error.code !== "context_length_exceeded") {
      this.#fail(error);
      return;
    }
    this.#errorText = "";
    call
      .refitLimit(error)
      .then((limit) => {
        this.#call = {
          ...call,
          fields: { ...call.fields, max_tokens: limit },
          refitLimit: undefined,
        };
        this.#send();
      })
      .catch((failure) => this.#fail(failure));
  }

  #emit(event: GenerationEvent): void {
    // The reader of the event before this may have ended the call.
    if (this.#state === "closed") return;
    this.#watcher?.noteOutput();
    this.#onOutput?.();
    if (event.kind === "finish" && event.usage?.cachedTokens)
      this.#onHit?.(this.#decoder.reader.isHitLate);
    const amended = this.#amend ? this.#amend(event) : event;
    if (amended) this.events.push(withAskedAlternatives(amended, this.#topLogprobs));
  }

  #fail(error: unknown): void {
    if (this.#state === "closed") return;
    this.#close(this.#decoder.hasFinished ? undefined : error);
    this.events.fail(error);
    // Closing the connection is what makes an engine stop generating.
    this.#controller?.abort(hungUp());
  }

  #close(error?: unknown): void {
    this.#state = "closed";
    this.#onClose?.(error);
    this.#onClose = undefined;
    this.#cancelTrailer?.();
    this.#signal.removeEventListener("abort", this.#onAbort);
  }
}

/** A text completion also lists the chosen token, which would otherwise push out the likeliest. */
function mostAlternativesOf({
  prompt,
  settings: { topLogprobs, echoes },
}: Call): number | undefined {
  if (topLogprobs === undefined || prompt.kind === "chat") return topLogprobs;
  return topLogprobs > 0 || echoes ? topLogprobs + 1 : 0;
}

/** llama.cpp gives one alternative when asked for none. */
function withAskedAlternatives(event: GenerationEvent, count: number | undefined): GenerationEvent {
  if (event.kind !== "text" || event.logprobs === undefined) return event;
  const logprobs =
    count === undefined
      ? undefined
      : event.logprobs.map((token) => ({ ...token, top: token.top.slice(0, count) }));
  return { ...event, logprobs };
}

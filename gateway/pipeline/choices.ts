import type { Choice, Choices, ClientApi } from "../apis/api.ts";
import { Cancellation } from "../core/cancellation.ts";
import { GatewayError } from "../core/errors.ts";
import type { GenerationEvent, Usage } from "../core/events.ts";
import { imagesIn } from "../core/images.ts";
import { scoresPerTokenOf } from "../core/request.ts";
import { Recovery } from "../fleet/health/recovery.ts";
import type { Offer } from "../fleet/offer.ts";
import { ChoicesMeter } from "../limits/choices-meter.ts";
import { HeldReply } from "../limits/held-reply.ts";
import { USUAL_OUTPUT_TOKENS } from "../limits/permit.ts";
import { estimatePromptTokens, sumOf, UsageMeter } from "../limits/usage-meter.ts";
import { type GenerationParts, startReply, wholeReply } from "./answer.ts";
import { assign } from "./assignment.ts";
import { reserveBudget, settleBudget } from "./budget.ts";
import type { Exchange, Handling, RequestContext } from "./context.ts";
import { fillerFor, sendStream, sendWhole } from "./delivery.ts";
import type { Intake } from "./intake.ts";
import { checkEndUser, outputToReserve, priorityOf } from "./policy.ts";
import { setRoomAside } from "./reply-room.ts";

/** Enough to fill an engine's batch from a few requests, and far less than a caller's share of places. */
const MAX_AT_ONCE = 16;

interface Part extends Choice {
  readonly meter: UsageMeter;
  state: "waiting" | "starting" | "begun";
  handling?: Handling;
  events: readonly GenerationEvent[];
  usage?: Usage;
  replyText?: string;
}

/**
 * Answers a request for several choices with one ordinary job for each. So every choice has its own
 * place, seat, padding and guard, and no engine is trusted to pass a salt on to a request's children.
 */
export class FanOut {
  readonly #api: ClientApi;
  readonly #intake: Intake;
  readonly #choices: Choices;
  readonly #exchange: Exchange;
  readonly #parts: readonly Part[];
  readonly #work = new Cancellation();
  readonly #held: HeldReply;
  readonly #gateway: GenerationParts;
  /** The model that has begun to answer. It answers every choice, since one header names it. */
  #offer: Offer | undefined;
  #runningCount = 0;
  #maxRunningCount = MAX_AT_ONCE;
  #onProgress = (): void => {};

  constructor(
    api: ClientApi,
    intake: Intake,
    choices: Choices,
    exchange: Exchange,
    gateway: GenerationParts,
  ) {
    this.#api = api;
    this.#parts = partsOf(intake, choices);
    this.#intake = { ...intake, meter: new ChoicesMeter(this.#parts.map(({ meter }) => meter)) };
    this.#choices = choices;
    this.#exchange = exchange;
    this.#gateway = gateway;
    this.#held = new HeldReply(gateway.limits, exchange.permit);
  }

  async answer(): Promise<void> {
    const exchange = this.#exchange;
    const { signal, reply, caller } = exchange;
    const { parsed, meter } = this.#intake;
    const handling = await this.#admit();
    signal.throwIfAborted();
    signal.addEventListener("abort", () => this.#work.abort(signal.reason));
    while (this.#startWhatMay() > 0) {
      await new Promise<void>((resolve) => {
        this.#onProgress = resolve;
      });
    }

    // The request has one record.
    const [first, ...others] = this.#parts.map((part) => part.handling);
    first?.guard?.verdicts.push(...others.flatMap((each) => each?.guard?.verdicts ?? []));
    exchange.handling = { ...(first ?? handling), meter, isSettled: true };
    this.#work.throwIfAborted();

    const usage = usageOf(this.#parts);
    if (parsed.isStreamed) {
      return reply.end(this.#choices.closingFrames(usage, fillerFor(parsed, caller)));
    }
    const replies = this.#parts.map(({ events }) => events);
    const body = this.#choices.body(replies, usage);
    const renderer = { body: () => body, whole: () => JSON.stringify(body) };
    await sendWhole({ gathered: [], sizeBytes: this.#held.sizeBytes }, renderer, exchange);
  }

  /**
   * Rates are asked once, for all choices. Budgets are asked for each in its turn, since the last
   * request that a budget admits may overrun it.
   */
  async #admit(): Promise<Handling> {
    const { permit } = this.#exchange;
    const { parsed, meter } = this.#intake;
    const { caller, handling, request } = assign(this.#intake, this.#exchange);
    checkEndUser(parsed.request, caller);
    const count = this.#parts.length;
    await permit.countChoices(count);
    const outputTokens = outputToReserve(parsed.request, caller) ?? USUAL_OUTPUT_TOKENS;
    await permit.reserveTokens(meter, count * outputTokens, request.narrowing.endUsers);
    return handling;
  }

  /** Gives how many are running. A repeat waits for its prompt's first output, to find it cached. */
  #startWhatMay(): number {
    for (const [index, part] of this.#parts.entries()) {
      if (this.#work.aborted || this.#runningCount >= this.#maxRunningCount) break;
      const leader = this.#parts[part.repeat > 0 ? index - part.repeat : 0];
      if (part.state !== "waiting" || (index > 0 && leader?.state !== "begun")) continue;
      part.state = "starting";
      this.#runningCount++;
      void this.#run(part);
    }
    return this.#runningCount;
  }

  async #run(part: Part): Promise<void> {
    const { clock, trace } = this.#gateway;
    const context = this.#contextOf(part);
    const startedMs = clock.nowMs();
    try {
      await this.#generate(part, context).finally(() => {
        context.permit.close();
        settleBudget(context, this.#gateway);
      });
      const { handling, meter, replyText } = part;
      trace?.add({ job: handling?.job, meter, replyText, durationMs: clock.nowMs() - startedMs });
      for (const event of part.events) this.#held.count(event);
    } catch (error) {
      // Its own siblings may be what fills the caller's share, so it waits for one of them to end.
      if (isCrowdedOut(error) && part.meter.attempts === 0 && this.#runningCount > 1) {
        part.state = "waiting";
        this.#maxRunningCount = this.#runningCount - 1;
      } else {
        this.#work.abort(error);
      }
    }
    this.#runningCount--;
    this.#onProgress();
  }

  async #generate(part: Part, context: RequestContext): Promise<void> {
    const { caller, permit, signal } = context;
    const intake = this.#intakeOf(part);
    const { parsed } = intake;
    const gateway = this.#gateway;
    await permit.returnToPlace(priorityOf(parsed.request, caller), signal);
    // Each repeat writes the prompt out again for the engine.
    const copyBytes = part.repeat > 0 ? bytesOf(part) : 0;
    permit.add(copyBytes);
    await permit.turnToParse(copyBytes, signal);
    setRoomAside(intake, context, gateway.limits);

    const assignment = assign(intake, context);
    await reserveBudget(assignment, context, gateway);
    if (parsed.isStreamed) {
      const events = await startReply(assignment, context, gateway);
      const rendering = {
        api: this.#api,
        renderer: part.renderer,
        filler: fillerFor(parsed, caller),
      };
      await sendStream(events, rendering, { ...context, reply: this.#exchange.reply }, gateway);
    } else {
      part.events = (await wholeReply(intake, context, gateway, assignment)).gathered;
    }
  }

  #intakeOf({ input, repeat, meter }: Part): Intake {
    const { parsed, label, isNewSession, offer } = this.#intake;
    const { sampling } = parsed.request;
    const seed = seedOf(sampling.seed, repeat);
    const request = { ...parsed.request, input, sampling: { ...sampling, seed } };
    const own = { ...parsed, request, choices: undefined };
    return { parsed: own, label, isNewSession, offer: this.#offer ?? offer, meter };
  }

  /** The first choice speaks for all in the reply's headers, the record and the spans. */
  #contextOf(part: Part): RequestContext {
    const exchange = this.#exchange;
    const { caller, headers, startedMs } = exchange;
    const isFirst = part === this.#parts[0];
    return {
      caller,
      headers,
      startedMs,
      signal: this.#work,
      permit: exchange.permit.forChoice(),
      recovery: new Recovery(!this.#intake.parsed.isStreamed),
      span: isFirst ? exchange.span : undefined,
      reply: isFirst ? exchange.reply : undefined,
      note(facts) {
        part.replyText ??= facts.replyText;
        if (isFirst) exchange.note(facts);
      },
      keepsModel: () => this.#offer !== undefined,
      onDelivery: (event) => this.#noteDelivery(part, event),
      get handling() {
        return part.handling;
      },
      set handling(handling) {
        part.handling = handling;
        if (isFirst) exchange.handling = handling;
      },
    };
  }

  /** It comes after any padding, so neither the counts nor when the next choices start show a hit. */
  #noteDelivery(part: Part, event: GenerationEvent): void {
    if (event.kind === "finish") part.usage = event.usage;
    if (part.state === "begun") return;
    part.state = "begun";
    this.#offer ??= this.#offerNamed(part.handling?.model);
    this.#onProgress();
  }

  #offerNamed(model: string | undefined): Offer {
    const { offer } = this.#intake;
    const fallbacks = this.#gateway.fleet.fallbacksFor(this.#exchange.caller, offer);
    return fallbacks.find(({ name }) => name === model) ?? offer;
  }
}

function partsOf({ parsed, meter: whole }: Intake, { each }: Choices): Part[] {
  // Scoring reads no cache, so each repeat computes the prompt again.
  const isScored = scoresPerTokenOf(parsed.request) > 0;
  const { suffix } = parsed.request.extraFields;
  const suffixBytes = typeof suffix === "string" ? Buffer.byteLength(suffix) : 0;
  return each.map((choice) => {
    const { input, repeat } = choice;
    const tokens =
      input.kind === "chat"
        ? whole.estimatedPromptTokens
        : estimatePromptTokens(Buffer.byteLength(input.text) + suffixBytes, input);
    const meter = new UsageMeter(tokens, repeat > 0 && !isScored);
    return { ...choice, meter, state: "waiting", events: [] };
  });
}

function bytesOf({ input, meter }: Part): number {
  const images = input.kind === "chat" ? imagesIn(input) : [];
  return images.reduce((sum, { url }) => sum + url.length, meter.estimatedPromptBytes);
}

/** One seed would make every choice the same. To engines, -1 means none. */
function seedOf(seed: number | undefined, repeat: number): number | undefined {
  if (seed === undefined || seed === -1 || repeat === 0) return seed;
  return (Math.abs(seed) % 2 ** 52) + repeat;
}

function isCrowdedOut(error: unknown): boolean {
  return error instanceof GatewayError && ["too_many_requests", "overloaded"].includes(error.code);
}

/** As on the bill, a prompt counts once, and so only its first choice can show a hit. */
function usageOf(parts: readonly Part[]): Usage | undefined {
  let sum: Usage | undefined;
  for (const { usage, meter } of parts) {
    if (usage === undefined) return undefined;
    sum = sumOf(sum, meter.isPromptPaid ? { ...usage, promptTokens: 0, cachedTokens: 0 } : usage);
  }
  return sum;
}

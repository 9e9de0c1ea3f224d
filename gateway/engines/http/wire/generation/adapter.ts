import { type HttpModel, splitsPrefill } from "../../../../../proto/config/models.ts";
import { sha256Hex } from "../../../../../proto/support/bearer-token.ts";
import type { Signal } from "../../../../core/cancellation.ts";
import type { EventStream, Usage } from "../../../../core/events.ts";
import type { Generation } from "../../../replica.ts";
import type { EngineClient } from "../client/client.ts";
import { StatusError } from "../client/engine-errors.ts";
import { sendPooling } from "../pooling/call.ts";
import { DIALECTS, type Dialect } from "../request/dialects.ts";
import { vllmYieldingPriority } from "../request/priority-scheduling.ts";
import { Renderer } from "../request/renderer.ts";
import { generationFields, type Settings } from "../request/request-body.ts";
import type { EncodedPrompt, PoolingTerms, Sealed } from "../request/sealed.ts";
import { ContextRoom, type Need, type Room } from "../room/context-room.ts";
import type { ContextRooms } from "../room/context-rooms.ts";
import { SlotPicker } from "../room/slot-picker.ts";
import { amendmentFor, assuredTokensOf, type ReplyChecks } from "./amendments.ts";
import { type Call, GenerationCall, type HealthWatcher } from "./generation-call.ts";
import { firstLimit, refitterOf } from "./output-limit.ts";

/** What goes with one generation, besides its prompt and settings. */
export interface Escort extends ReplyChecks {
  readonly watcher?: HealthWatcher;
  /** Given back when the generation ends. */
  readonly room?: Room;
  readonly split?: Call["split"];
}

/** Where an adapter that is in service finds its server's room. */
interface Site {
  readonly url: string;
  readonly rooms: ContextRooms;
}

/** Speaks one engine's dialect. It takes only sealed prompts, and decides nothing about them. */
export class Adapter {
  readonly dialect: Dialect;
  readonly entry: HttpModel;
  readonly client: EngineClient;
  readonly renderer: Renderer;
  readonly slots = new SlotPicker();
  /** Its own, until it knows which server it has. */
  room = new ContextRoom();
  /** The most tokens that a prompt and its reply can have together, if the server has said. */
  contextTokens: number | undefined;
  /** The `priority` that puts a request behind those with none, if the server's flags show one. */
  yieldingPriority: number | undefined;
  readonly #site: Site | undefined;
  /** The routes on which it has been seen to report a hit, and to do so only at a reply's end. */
  readonly hitRoutes = new Set<EncodedPrompt["kind"]>();
  readonly lateRoutes = new Set<EncodedPrompt["kind"]>();

  constructor(entry: HttpModel, client: EngineClient, site?: Site) {
    this.#site = site;
    // llm-d's sidecar answers `/health` itself, and passes on vLLM's other name for that check.
    const dialect = DIALECTS[entry.engine];
    this.dialect = splitsPrefill(entry) ? { ...dialect, healthPath: "/ping" } : dialect;
    this.entry = entry;
    this.client = client;
    this.renderer = new Renderer(entry, client);
  }

  /** False for a server that embeds or reranks. */
  get generates(): boolean {
    return this.entry.task === "generate";
  }

  /** The most tokens that one of the gateway's own requests may have. */
  get usableTokens(): number {
    return Math.min(this.entry.contextTokens ?? Infinity, this.contextTokens ?? Infinity);
  }

  get sharesContext(): boolean {
    return this.room.capacityTokens !== undefined;
  }

  /** Where slots share a context, one request may need all of it. */
  get maxRunningRequests(): number {
    if (!this.dialect.hasSlots) return this.entry.maxRunningRequests;
    return this.sharesContext ? 1 : this.slots.slotCount;
  }

  /**
   * `identity` is the server's own, if it has one that no other shares. That is a better name than its
   * URL: a server may have several, and `localhost` is another server on each machine.
   */
  enterRoomOf(identity: string | undefined): void {
    if (this.#site === undefined) return;
    const { rooms, url } = this.#site;
    this.room = rooms.enter(sha256Hex(identity ?? url), this);
  }

  /** The path of a route that describes the model. */
  describing(path: string): string {
    const { dialect, entry } = this;
    return dialect.describesByQuery && entry.upstreamModel !== undefined
      ? `${path}?model=${encodeURIComponent(entry.upstreamModel)}`
      : path;
  }

  close(): Promise<void> {
    this.#site?.rooms.leave(this);
    return this.client.close();
  }

  /** For a server that `sharesContext`. */
  async takeRoom(
    { prompt, renderedTokens }: Sealed,
    need: Omit<Need, "promptTokens">,
    signal: Signal,
  ): Promise<Room | undefined> {
    const promptTokens = renderedTokens ?? (await this.renderer.countEncoded(prompt, signal));
    return this.room.take({ ...need, promptTokens }, signal);
  }

  /** The events must be read. */
  start(
    sealed: Sealed,
    settings: Settings,
    signal: Signal,
    escort: Escort,
  ): Omit<Generation, "sharing"> {
    const { watcher, room, split } = escort;
    if (sealed.pooling) {
      return { events: this.#poolingEvents(sealed, sealed.pooling, settings, signal, watcher) };
    }
    const { kind } = sealed.prompt;
    const pinned = sealed.skipsCache ? this.slots.take() : undefined;
    const onClose = (error: unknown): void => {
      pinned?.release();
      room?.release(error !== undefined && !(error instanceof StatusError));
      // With `--cache-ram 0`, nothing else shows that the context is shared.
      if (error instanceof StatusError && error.isContextFull) {
        this.room.capacityTokens = this.contextTokens;
      }
    };
    const maxOutputTokens = firstLimit(this, kind, settings.maxOutputTokens);
    const call: Call = {
      prompt: sealed.prompt,
      fields: generationFields(
        this.entry,
        sealed,
        { ...settings, maxOutputTokens },
        pinned?.slot,
        this.yieldingPriority ?? vllmYieldingPriority(sealed),
      ),
      settings,
      split,
      // Sent again, a split request would hit what its first try left on the prefiller, and be billed so.
      refitLimit: split ? undefined : refitterOf(this, sealed.prompt, maxOutputTokens, signal),
      onHit: (isLate) => {
        this.hitRoutes.add(kind);
        if (isLate && settings.wantsEarlyCount) this.lateRoutes.add(kind);
      },
      amend: amendmentFor(sealed, this.dialect, escort),
      onOutput: room?.noteToken,
      onClose: this.dialect.hasSlots ? onClose : undefined,
    };
    const generation = new GenerationCall(this.client, call, signal, watcher);
    const lateRoutes = settings.wantsEarlyCount ? this.lateRoutes : this.hitRoutes;
    const assuredTokens = assuredTokensOf(sealed, this.dialect);
    const usageSoFar = (): Partial<Usage> =>
      this.#withKnownHit(generation.usageSoFar, lateRoutes.has(kind), assuredTokens);
    return { events: generation.events, usageSoFar };
  }

  async *#poolingEvents(
    sealed: Sealed,
    terms: PoolingTerms,
    { traceParent }: Settings,
    signal: Signal,
    watcher: HealthWatcher | undefined,
  ): EventStream {
    const finish = await sendPooling(this.client, sealed, terms, traceParent, signal);
    watcher?.noteOutput();
    yield finish;
  }

  /** Silence means no hit, unless the route tells of hits late, or no probe has shown whether it does. */
  #withKnownHit(
    usage: Usage | undefined,
    tellsLate: boolean,
    assuredTokens: number,
  ): Partial<Usage> {
    const mayYetHit = tellsLate || !this.entry.verify;
    return {
      ...usage,
      cachedTokens: usage?.cachedTokens ?? (mayYetHit ? undefined : assuredTokens),
    };
  }
}

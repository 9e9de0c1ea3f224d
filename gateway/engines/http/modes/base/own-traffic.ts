import { withDeadline } from "../../../../core/deadline.ts";
import type { FinishEvent } from "../../../../core/events.ts";
import type { Scoring } from "../../../../core/request.ts";
import type { ReplicaContext } from "../../../context.ts";
import type { Adapter } from "../../wire/generation/adapter.ts";
import type { Sealed } from "../../wire/request/sealed.ts";
import type { Sample, Send } from "../probes/cache-probe.ts";

/** Makes a probe's request, with `text` as its private part. */
type SealText = (domainName: string, text: string) => Sealed | Promise<Sealed>;

type Reply = Sample & Pick<FinishEvent, "results">;

/** Sends the gateway's own requests to one engine: probes and warm-ups, with no caller's text. */
export class OwnTraffic {
  /** The prompt tokens that the engine has computed for warm-ups. */
  warmupTokens = 0;
  /** Those that warm-ups of prefixes should have spared their readers, and did not. */
  missedPrefixTokens = 0;
  readonly #adapter: Adapter;
  readonly #noteWork: ReplicaContext["noteOwnWork"];

  constructor(adapter: Adapter, noteWork: ReplicaContext["noteOwnWork"]) {
    this.#adapter = adapter;
    this.#noteWork = noteWork;
  }

  /** For a probe, whose work padding must allow for. */
  senderOf(seal: SealText, signal: AbortSignal, scoring?: Scoring): Send {
    return async (domainName, text) =>
      this.send(await seal(domainName, text), signal, scoring).finally(this.#noteWork(text.length));
  }

  send(sealed: Sealed, signal: AbortSignal, scoring?: Scoring): Promise<Reply> {
    const adapter = this.#adapter;
    const { clock } = adapter.client;
    const oneToken = {
      sampling: { temperature: 0 },
      stop: adapter.dialect.ownStops,
      maxOutputTokens: 1,
      // This shows the adapter on which routes early counts leave out a hit.
      wantsEarlyCount: true,
      ...scoring,
    };
    const generate = async (limited: AbortSignal): Promise<Reply> => {
      const room = adapter.sharesContext
        ? await adapter.takeRoom(sealed, oneToken, limited)
        : undefined;
      const startedMs = clock.nowMs();
      const { events } = adapter.start(sealed, oneToken, limited, { room, isOwn: true });
      let reply: Reply = { elapsedMs: 0 };
      for await (const event of events) {
        if (event.kind !== "finish") continue;
        reply = { ...event.usage, results: event.results, elapsedMs: clock.nowMs() - startedMs };
      }
      return reply;
    };
    return withDeadline(signal, adapter.entry.probeTimeoutMs, generate, clock);
  }
}

import { randomUUID } from "node:crypto";
import { deriveOften } from "../../../../../kvcache/derive.ts";
import { type GatewayError, unsupported } from "../../../../core/errors.ts";
import type { AskedPooling } from "../../../../core/pooling.ts";
import { lengthOfVector } from "../../../../core/vectors.ts";
import type { Job } from "../../../../isolation/job.ts";
import { type Assessment, fails, holds } from "../../../assessment.ts";
import { leaking } from "../../../replica.ts";
import { encodePooling } from "../../wire/pooling/call.ts";
import { optionRefusal } from "../../wire/pooling/options.ts";
import type { Contents, Sealed } from "../../wire/request/sealed.ts";
import type {
  Assessments,
  IsolationMode,
  ModeParts,
  Probe,
  SharingReport,
  Unsealed,
} from "../base/mode.ts";
import { NO_HITS } from "../base/private-text.ts";
import { probeOptionsOf } from "../base/probing.ts";
import { sealOwn } from "../base/sealer.ts";
import { explain, REOPENING_ADVICE } from "../base/trust.ts";
import { runProbe, type Verdict } from "../probes/cache-probe.ts";

/**
 * An engine may salt a request's first text or its query, and forget the rest. And in a cache of one
 * slot, each input of a batch overwrites the last, so only one that is alone shows the leak.
 */
const POSITIONS = ["soleInput", "firstInput", "laterInput"] as const;
type Position = (typeof POSITIONS)[number];

const SHORT_TEXT = "a";
/** Leaves room for words that take several tokens. */
const WORDS_PER_CONTEXT_TOKEN = 0.6;

/** For a server that embeds or reranks. It has no template and no public prompts, so a salt is all that it needs. */
export class PoolingMode implements IsolationMode {
  readonly name = "pooling";
  readonly probes: readonly Probe[];
  vectorLength: number | undefined;
  readonly #parts: ModeParts;

  constructor(parts: ModeParts) {
    this.#parts = parts;
    // A rerank always has a query and a document.
    const isRerank = parts.adapter.entry.task === "rerank";
    this.probes = POSITIONS.filter((each) => !(isRerank && each === "soleInput")).map((each) => ({
      mechanism: each,
      isWanted: () => !parts.evidence.trust.leaks,
      run: (_seal, signal, standing) => this.#probe(each, signal, standing),
    }));
  }

  /** Once a probe has found a leak it serves no one, not even scope `shared`. */
  get isClosed(): boolean {
    return this.#parts.evidence.trust.leaks;
  }

  async prepare(signal: AbortSignal): Promise<void> {
    const { adapter, traffic } = this.#parts;
    if (adapter.entry.task !== "embeddings") return;
    const request = this.#ownRequest(randomUUID(), SHORT_TEXT, "soleInput");
    const reply = await traffic.send(request, signal).catch(() => undefined);
    const vector = reply?.results?.[0]?.value;
    if (typeof vector === "string") this.vectorLength = lengthOfVector(vector);
  }

  isProvenFor(): boolean {
    return this.probes.every(({ mechanism }) => this.#parts.evidence.holds(mechanism));
  }

  refusalOf({ request: { pooling } }: Job): GatewayError | undefined {
    if (this.isClosed) return leaking();
    return pooling && optionRefusal(this.#parts.adapter.entry, pooling, this.vectorLength);
  }

  seal({ input, job, secret, domain }: Unsealed): Contents {
    if (input.kind === "chat") throw unsupported("messages", "are not for this model");
    // Padding's calibration sends a plain text.
    const asked = job?.request.pooling ?? this.#poolingWith(input.text, "laterInput");
    const salt = deriveOften(secret, "salt", ["pooling", domain]);
    const { firstTokenTimeoutMs, maxReplyBytes } = this.#parts.context.limits;
    return this.#contents(salt, asked, firstTokenTimeoutMs, maxReplyBytes);
  }

  assess(): Assessments {
    const P1 = this.#assessIsolation();
    const hasNoCache = this.#parts.adapter.entry.cache === "none" && P1.claim.holds;
    const eviction = hasNoCache ? holds("it has no cache") : fails("all callers share one cache");
    return {
      P1,
      P2: { claim: fails("only chat requests have public prompts"), findings: [] },
      P3: { claim: eviction, findings: [] },
    };
  }

  async measureSharing(): Promise<SharingReport> {
    return { shapes: [], findings: [] };
  }

  #assessIsolation(): Assessment {
    const { dialect, entry } = this.#parts.adapter;
    const { trust } = this.#parts.evidence;
    if (trust.leaks) {
      const remedy = dialect.hasSalt
        ? `Use an engine that applies cache_salt to ${entry.task}, or turn its prefix cache off and set cache: none.`
        : "llama.cpp reuses a decoder's last input whatever it is told. Serve an encoder, or use vLLM.";
      const [problem, fix] = ["One domain hit another's input.", `${remedy} ${REOPENING_ADVICE}`];
      const claim = fails("the probe found a leak");
      return { claim, findings: [{ severity: "error", problem, fix }] };
    }
    if (!entry.verify) return { claim: fails("verify: false turns the probe off"), findings: [] };

    const verdicts = this.probes.map(({ mechanism }) => trust.verdictOf(mechanism));
    const doubt = verdicts.find((verdict) => verdict?.outcome !== "isolated");
    const sawNoCache = doubt?.outcome === "noCache";
    if (this.isProvenFor()) return { claim: sawNoCache ? NO_HITS : holds("salt"), findings: [] };
    const problem = `Isolation is unproven, so requests are refused: ${explain(doubt)}`;
    const fix = sawNoCache
      ? `If ${dialect.title} keeps no cache for this model, as for any encoder, set cache: none.`
      : "Check urls, apiKey, task and upstreamModel, or run again when the engine is less busy.";
    return { claim: fails("unproven"), findings: [{ severity: "error", problem, fix }] };
  }

  #probe(position: Position, signal: AbortSignal, standing?: Verdict): Promise<Verdict> {
    const { adapter, traffic } = this.#parts;
    const { lengthsInWords, hasLeaked } = probeOptionsOf(this.#parts);
    const mostWords = Math.floor(WORDS_PER_CONTEXT_TOKEN * adapter.usableTokens);
    const fitting = new Set(lengthsInWords.map((count) => Math.min(count, mostWords)));
    const send = traffic.senderOf((salt, text) => this.#ownRequest(salt, text, position), signal);
    return runProbe(send, { lengthsInWords: [...fitting], hasLeaked, standing });
  }

  #ownRequest(salt: string, text: string, position: Position): Sealed {
    const { adapter, context } = this.#parts;
    const asked = this.#poolingWith(text, position);
    return sealOwn({ input: { kind: "text", text }, secret: context.secret }, () =>
      this.#contents(salt, asked, adapter.entry.probeTimeoutMs),
    );
  }

  #poolingWith(text: string, position: Position): AskedPooling {
    if (position === "soleInput") return { task: "embeddings", inputs: [text], encoding: "float" };
    const [first, later] = position === "firstInput" ? [text, SHORT_TEXT] : [SHORT_TEXT, text];
    return this.#parts.adapter.entry.task === "rerank"
      ? { task: "rerank", query: first, inputs: [later] }
      : { task: "embeddings", inputs: [first, later], encoding: "float" };
  }

  #contents(salt: string, asked: AskedPooling, timeoutMs: number, maxHeldBytes?: number): Contents {
    const { entry, dialect } = this.#parts.adapter;
    return {
      prompt: encodePooling(entry, asked),
      salt: dialect.hasSalt ? salt : undefined,
      pooling: { asked, timeoutMs, maxHeldBytes },
    };
  }
}

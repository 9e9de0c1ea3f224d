import { randomUUID } from "node:crypto";
import { freshText } from "../../../../../proto/support/filler-text.ts";
import { needsIsolation } from "../../../../isolation/unisolated.ts";
import { type Assessment, type Finding, fails, holds } from "../../../assessment.ts";
import {
  conversation,
  withTextInTool,
  withTextToContinue,
} from "../../wire/request/own-requests.ts";
import type { Sealed } from "../../wire/request/sealed.ts";
import { type Breadth, runProbe, type Verdict } from "../probes/cache-probe.ts";
import { completionProbes } from "./completion-probes.ts";
import type { Assessments, Input, ModeParts, Probe, Seal } from "./mode.ts";
import { ownUnsealed, probeOptionsOf } from "./probing.ts";
import { explain, REOPENING_ADVICE } from "./trust.ts";

/** Each part of a request where a caller's text can stand, and a request that has it there. */
const REQUESTS = {
  chat: (text) => conversation(undefined, text),
  system: (text) => conversation(text, "a"),
  text: (text) => ({ kind: "text", text }),
  tools: (text) => withTextInTool(undefined, text),
  continuation: withTextToContinue,
} satisfies Record<string, (text: string) => Input>;

type Part = keyof typeof REQUESTS;

const ON_DEMAND: readonly Part[] = ["tools", "continuation"];

/** Each round tries a few more texts, and a leak is never forgotten, so coverage adds up. */
const ROUTINE_BREADTH: Breadth = { textCount: 4, timeMs: 5000 };
/** If one server in sixteen behind a router leaks, this many texts miss it once in 4,000 runs. */
const DOCTORS_BREADTH: Breadth = { textCount: 128, timeMs: 20_000 };

interface Options {
  readonly takesText?: boolean;
  /** Says why no mode would take even a plain chat. */
  readonly chatError?: () => Error;
}

/** What the mode that all private text depends on does for promise P1, on an engine that generates. */
export class PrivateText {
  readonly probes: readonly Probe[];
  protected readonly parts: ModeParts;
  readonly #means: string;
  readonly #chatError: Options["chatError"];
  readonly #routes: readonly Part[];

  constructor(parts: ModeParts, means: string, { takesText = true, chatError }: Options = {}) {
    this.#chatError = chatError;
    this.parts = parts;
    this.#means = means;
    this.#routes = takesText ? ["chat", "system", "text"] : ["chat", "system"];
    const probes = [...this.#routes, ...ON_DEMAND].map(
      (mechanism): Probe => ({
        mechanism,
        isOnDemand: ON_DEMAND.includes(mechanism),
        isOptional: mechanism === "text",
        run: (seal, signal, standing) => this.#probe(mechanism, seal, signal, standing),
      }),
    );
    this.probes = takesText ? [...probes, ...completionProbes(parts)] : probes;
  }

  isProvenFor(input: Input): boolean {
    const { evidence } = this.parts;
    if (!evidence.holds(input.kind)) return false;
    const hasSystem = input.kind === "chat" && input.messages.some(({ role }) => role === "system");
    return !hasSystem || evidence.holds("system");
  }

  assess(): Assessments {
    return { P1: this.parts.evidence.trust.leaks ? this.#assessLeak() : this.#assessProbes() };
  }

  #assessProbes(): Assessment {
    const { adapter, evidence } = this.parts;
    const findings = this.#doubts();
    const chat = evidence.trust.verdictOf("chat");
    const saysNoCache = adapter.entry.cache === "none";
    if (chat?.outcome === "isolated") {
      if (saysNoCache) {
        const problem =
          "The config says cache: none, but the probe saw a domain hit its own prompt.";
        findings.push({ severity: "note", problem, fix: "Take cache: none out." });
      }
      return { claim: holds(`${this.#means}, shown by ${chat.evidence}`), findings };
    }
    const hasNoCache = saysNoCache && chat?.outcome === "noCache";
    return { claim: hasNoCache ? NO_HITS : fails("unproven"), findings };
  }

  /** Its requests go through all of the replica's modes, as a caller's would. */
  async #probe(part: Part, seal: Seal, signal: AbortSignal, standing?: Verdict): Promise<Verdict> {
    const { evidence, traffic, context } = this.parts;
    // A secret of its own, so that its salts and markers have nothing to do with any caller's.
    const secret = randomUUID();
    const sealText = (domainName: string, text: string): Promise<Sealed> => {
      const request = { ...ownUnsealed(REQUESTS[part](text), secret, domainName), probe: part };
      return seal(request, signal).catch((error) => {
        throw part === "chat" && this.#chatError ? this.#chatError() : error;
      });
    };
    // A request that leaves the cache out rests on the probe of doing so, where that has passed.
    const { skipsCache } = await sealText(randomUUID(), freshText(1));
    if (skipsCache && evidence.holds("uncached")) {
      return { outcome: "isolated", evidence: "counters" };
    }

    const options = { ...probeOptionsOf(this.parts, standing) };
    // A tier that ignores salts does so for every part, so one long text finds it.
    options.keepsLength = part === "chat";
    if (part === "chat") options.breadth = context.isDoctor ? DOCTORS_BREADTH : ROUTINE_BREADTH;
    // Longer text has already failed to show a cache, and is costly.
    const isChatPart = part === "system" || ON_DEMAND.includes(part);
    if (isChatPart && evidence.trust.verdictOf("chat")?.outcome === "noCache") {
      options.lengthsInWords = options.lengthsInWords.slice(0, 1);
    }
    return runProbe(traffic.senderOf(sealText, signal), options);
  }

  #assessLeak(): Assessment {
    const { adapter, evidence, context } = this.parts;
    const { privateLeak } = evidence.trust;
    const route = privateLeak === "text" ? "text" : "chat";
    const names: Record<string, string> = { system: "system text", tools: "tools" };
    const leak: Finding = {
      severity: needsIsolation(context.callers) ? "error" : "note",
      problem: `One domain hit another's ${names[privateLeak ?? ""] ?? "prompt"} in spite of its ${this.#means}, on ${route} completions.`,
      fix: `${adapter.dialect.leakFix} ${REOPENING_ADVICE}`,
    };
    const claim = fails("the probe found a leak; the replica serves scope shared only");
    return { claim, findings: [leak] };
  }

  #doubts(): Finding[] {
    const { adapter, evidence } = this.parts;
    const findings: Finding[] = [];
    for (const route of this.#routes) {
      const isSameDoubt = route === "system" && findings.length > 0;
      if (isSameDoubt || evidence.holds(route)) continue;
      const requests = route === "system" ? "chats with system text" : `${route} completions`;
      const verdict = evidence.trust.verdictOf(route);
      findings.push({
        severity: route === "text" ? "note" : "error",
        problem: `Isolation of ${requests} is unproven, so they are refused: ${explain(verdict)}`,
        fix:
          verdict?.outcome === "noCache"
            ? `${adapter.dialect.cacheFix} If it has data-parallel ranks, set dataParallel. If it is meant to have no cache, set cache: none.`
            : "Check urls, apiKey and upstreamModel, or run again when the engine is less busy.",
      });
    }
    return findings;
  }
}

export const NO_HITS = holds("cache: none, and no repeat of many was a hit");

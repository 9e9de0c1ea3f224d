import type { RequestRecord } from "./request-record.ts";
import type { Tally } from "./tally.ts";

export type MakeCounter = (name: string, help: string, labels: string) => Tally;

/** Over all models. */
export interface PromptFigures {
  readonly name: string;
  readonly requests: number;
  readonly sharedRequests: number;
  readonly promptTokens: number;
  readonly cachedTokens: number;
  /** By reason. */
  readonly nearMisses: ReadonlyMap<string, number>;
}

/** How well each public prompt is shared. */
export class PromptMetrics {
  readonly #uses: Tally;
  readonly #tokens: Tally;
  readonly #nearMisses: Tally;

  constructor(counter: MakeCounter) {
    this.#uses = counter(
      "public_prompt_requests",
      "Requests that matched a public prompt, by whether they shared it.",
      "model prompt use",
    );
    this.#tokens = counter(
      "public_prompt_tokens",
      "The prompt tokens of those requests.",
      "model prompt cache",
    );
    this.#nearMisses = counter(
      "near_misses",
      "Requests that came close to sharing more of a public prompt.",
      "model prompt reason",
    );
  }

  count({ model = "", job, sharing, nearMiss, meter }: RequestRecord): void {
    if (nearMiss)
      this.#nearMisses.inc({ model, prompt: nearMiss.prompt.name, reason: nearMiss.reason });
    const prompt = job?.promptName;
    if (prompt === undefined || sharing === undefined) return;
    this.#uses.inc({ model, prompt, use: sharing.publicUse });
    const { promptTokens = 0, cachedTokens = 0 } = meter?.usage ?? {};
    const hits = Math.min(cachedTokens, promptTokens);
    if (hits > 0) this.#tokens.inc({ model, prompt, cache: "hit" }, hits);
    this.#tokens.inc({ model, prompt, cache: "miss" }, promptTokens - hits);
  }

  figuresOf(names: readonly string[]): Promise<PromptFigures[]> {
    return Promise.all(
      names.map(async (name) => {
        const uses = await sumsOf(this.#uses, name, "use");
        const tokens = await sumsOf(this.#tokens, name, "cache");
        const [sharedRequests = 0, cachedTokens = 0] = [uses.get("shared"), tokens.get("hit")];
        return {
          name,
          requests: sharedRequests + (uses.get("copy") ?? 0),
          sharedRequests,
          promptTokens: cachedTokens + (tokens.get("miss") ?? 0),
          cachedTokens,
          nearMisses: await sumsOf(this.#nearMisses, name, "reason"),
        };
      }),
    );
  }
}

async function sumsOf(counter: Tally, prompt: string, label: string): Promise<Map<string, number>> {
  const sums = new Map<string, number>();
  for (const { labels, value } of (await counter.get()).values) {
    const name = String(labels[label]);
    if (labels.prompt === prompt) sums.set(name, (sums.get(name) ?? 0) + value);
  }
  return sums;
}

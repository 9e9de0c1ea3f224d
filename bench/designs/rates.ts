import { freshText } from "../../proto/support/filler-text.ts";
import { randomKey, withGateway } from "../gateway-process.ts";
import type { TimedReply } from "../reply-recorder.ts";
import { median } from "../stats/quantile.ts";
import { tokensPerWordOf } from "../token-rate.ts";
import type { Target } from "./target.ts";
import type { Workload } from "./workload.ts";

const ROUNDS = 3;
const MIN_OUTPUT_TOKENS = 32;

export interface Rates {
  readonly tokensPerWord: number;
  /** Of one uncached request at a time, at the workload's mean length. */
  readonly prefillTps: number;
  readonly decodeTps: number;
}

/** Learns the model's tokenizer and speed, with no cache in play. */
export function measureRates(target: Target, workload: Workload): Promise<Rates> {
  const key = randomKey();
  const config = {
    models: { model: target.entry },
    policies: { default: { scope: "request" } },
    keys: [{ key, tenant: "bench" }],
  };
  return withGateway(config, async ({ endpoint }) => {
    const ask = (wordCount: number, outputTokens: number): Promise<TimedReply> => {
      const messages = [{ role: "user", content: freshText(wordCount) }];
      return endpoint.ask(key, { messages, max_tokens: outputTokens, ...target.fixedLengthFields });
    };
    const tokensPerWord = await tokensPerWordOf(
      async (words) => (await ask(words, 1)).promptTokens,
    );
    if (tokensPerWord === undefined)
      throw new Error("the engine reports no token usage, so its cost cannot be measured");

    const { publicTokens, turnTokens, turns, outputTokens } = workload;
    const meanTokens = publicTokens + turnTokens + ((turns - 1) / 2) * (turnTokens + outputTokens);
    const [prefills, decodes]: [number[], number[]] = [[], []];
    // The first round only warms up.
    for (let round = 0; round <= ROUNDS; round++) {
      const reply = await ask(
        Math.ceil(meanTokens / tokensPerWord),
        Math.max(MIN_OUTPUT_TOKENS, outputTokens),
      );
      if (round === 0) continue;
      prefills.push((1000 * (reply.promptTokens ?? 0)) / reply.firstTokenMs);
      decodes.push(
        (1000 * ((reply.outputTokens ?? 1) - 1)) / (reply.lastByteMs - reply.firstTokenMs),
      );
    }
    return { tokensPerWord, prefillTps: median(prefills), decodeTps: median(decodes) };
  });
}

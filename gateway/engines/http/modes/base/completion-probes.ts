import { randomUUID } from "node:crypto";
import { unsupported } from "../../../../core/errors.ts";
import type { TextInput } from "../../../../core/request.ts";
import type { Sealed } from "../../wire/request/sealed.ts";
import { runProbe, type Send } from "../probes/cache-probe.ts";
import type { ModeParts, Probe, Seal } from "./mode.ts";
import { ownUnsealed, probeOptionsOf } from "./probing.ts";

/**
 * For the forms of a text completion that take another way through an engine than plain text does.
 * No caller's request has gone that way before its probe, so a leak closes only that form.
 */
export function completionProbes(parts: ModeParts): Probe[] {
  const senders = { tokenIds: idSender, scores: scoringSender };
  return (["tokenIds", "scores"] as const).map((mechanism) => ({
    mechanism,
    isOnDemand: true,
    hasFallback: true,
    run(seal, signal, standing) {
      const options = probeOptionsOf(parts, standing);
      // The operator's bound protects the engine's memory from probes too.
      const mostWords = mechanism === "scores" ? parts.context.limits.maxScoredTokens : Infinity;
      const lengthsInWords = options.lengthsInWords.filter(
        (count, index) => index === 0 || count <= mostWords,
      );
      return runProbe(senders[mechanism](parts, seal, signal), { ...options, lengthsInWords });
    },
  }));
}

function idSender({ adapter, traffic }: ModeParts, seal: Seal, signal: AbortSignal): Send {
  const secret = randomUUID();
  return traffic.senderOf(async (domainName, text) => {
    const tokenIds = await adapter.renderer.tokenizePrompt(text, signal);
    if (tokenIds === undefined) throw unsupported("prompt", "needs the server's tokenize route");
    const input: TextInput = { kind: "text", text, tokenIds };
    return seal(ownUnsealed(input, secret, domainName), signal);
  }, signal);
}

/**
 * Scoring reads no cache, but writes to it. So a domain first has a text scored, and repeats it plainly:
 * the repeat hits only if what scoring wrote went under that domain's salt.
 */
function scoringSender({ traffic }: ModeParts, seal: Seal, signal: AbortSignal): Send {
  const secret = randomUUID();
  const sealText = (domainName: string, text: string): Promise<Sealed> =>
    seal(ownUnsealed({ kind: "text", text }, secret, domainName), signal);
  const plainly = traffic.senderOf(sealText, signal);
  const scored = traffic.senderOf(sealText, signal, { echoes: true, topLogprobs: 0 });
  const sent = new Set<string>();
  return (domainName, text) => {
    const isRepeat = sent.has(domainName + text);
    sent.add(domainName + text);
    return (isRepeat ? plainly : scored)(domainName, text);
  };
}

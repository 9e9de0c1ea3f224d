import { GatewayError } from "../../core/errors.ts";
import type { Pulse, Vitals } from "../liveness.ts";
import type { Input } from "./modes/base/mode.ts";
import { ownUnsealed } from "./modes/base/probing.ts";
import type { Verifier } from "./verifier.ts";
import { reasonOf } from "./wire/client/engine-errors.ts";
import { conversation, PLAIN_CHAT } from "./wire/request/own-requests.ts";
import { readProgress } from "./wire/server/progress.ts";

const PING_TEXT = "ping";

export function vitalsOf(verifier: Verifier): Vitals {
  return {
    ping: (signal) => ping(verifier, signal),
    readProgress: (timeoutMs, signal) => readProgress(verifier.adapter, timeoutMs, signal),
  };
}

/** Every ping is the same request in the same domain, so all of them together cache one short prompt. */
async function ping(verifier: Verifier, signal: AbortSignal): Promise<Pulse> {
  if (!verifier.isSettled) return { state: "unclear" };
  const { adapter, traffic, context } = verifier;
  const takesChat = adapter.generates && verifier.isProvenFor(PLAIN_CHAT);
  const input: Input = takesChat
    ? conversation(undefined, PING_TEXT)
    : { kind: "text", text: PING_TEXT };
  const send = traffic.senderOf(
    (domainName) => verifier.seal(ownUnsealed(input, context.secret, domainName), signal),
    signal,
  );
  try {
    await send(PING_TEXT, PING_TEXT);
    return { state: "answered" };
  } catch (error) {
    if (!(error instanceof GatewayError)) throw error;
    if (error.code === "engine_failed") return { state: "failed", reason: reasonOf(error) };
    return { state: error.code === "engine_rejected" ? "answered" : "unclear" };
  }
}

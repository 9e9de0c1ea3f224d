import type { HttpModel } from "../../../proto/config/models.ts";
import { messageOf } from "../../../proto/input/input-error.ts";
import { SYSTEM_CLOCK } from "../../core/clock.ts";
import { within } from "../../core/deadline.ts";
import type { FoundAddress } from "../../fleet/discovery.ts";
import { PickerClient } from "../../fleet/picker/client.ts";
import { endpointOf } from "../../fleet/picker/endpoint.ts";
import { trialQuestion } from "../../fleet/picker/picker.ts";
import type { PickerReport } from "./report.ts";

/** For the first question, which also opens the connection. */
const LEAST_TIMEOUT_MS = 5000;

/** Offers each decoding server in turn. No finding is an error, since the gateway can do without a picker. */
export async function assessPicker(
  url: string,
  entry: HttpModel,
  modelName: string,
  addresses: readonly FoundAddress[],
): Promise<PickerReport> {
  const shared = addresses.filter(({ pool }) => pool === undefined);
  const endpoints = endpointsOf(shared.filter(({ prefill }) => !prefill));
  // A picker that splits refuses an offer that has no prefiller.
  const prefillers = endpointsOf(shared.filter(({ prefill }) => prefill));
  const client = new PickerClient(url, entry.pickerCaFile, SYSTEM_CLOCK);
  const timeoutMs = Math.max(entry.pickerTimeoutMs, LEAST_TIMEOUT_MS);

  async function isKnown(endpoint: string): Promise<boolean> {
    const offered = [endpoint, ...prefillers];
    const exchange = client.ask(trialQuestion(entry.upstreamModel ?? modelName, offered));
    const answer = await within(timeoutMs, exchange.answer).finally(() => exchange.end());
    if (answer.kind !== "named") return false;
    // A subset ignores ports, so any of a host's replicas is a right answer.
    return endpoints.includes(answer.endpoint) && hostOf(answer.endpoint) === hostOf(endpoint);
  }

  const report = { url, serverCount: endpoints.length };
  try {
    const known = await Promise.all(endpoints.map(isKnown));
    const unknown = endpoints.filter((_, index) => !known[index]);
    const problem = `The picker did not choose ${unknown.join(", ")} when offered no other.`;
    const fix =
      "Name replicas by IP address or with dns: true, at the pool's target port, and leave the " +
      "picker's subset filter on.";
    const findings = unknown.length > 0 ? [{ severity: "note", problem, fix } as const] : [];
    return { ...report, reachable: true, knownCount: endpoints.length - unknown.length, findings };
  } catch (error) {
    const problem = `The picker gave no answer, so the gateway routes by itself: ${messageOf(error)}`;
    const fix = "Check its address. llm-d's picker needs grpcs:// unless --secure-serving=false.";
    const findings = [{ severity: "note", problem, fix } as const];
    return { ...report, reachable: false, knownCount: 0, findings };
  } finally {
    client.disconnect();
  }
}

function endpointsOf(addresses: readonly FoundAddress[]): string[] {
  return [...new Set(addresses.map(({ url }) => endpointOf(url)))];
}

function hostOf(endpoint: string): string {
  return endpoint.slice(0, endpoint.lastIndexOf(":"));
}

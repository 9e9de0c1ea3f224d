import type { Config } from "../../proto/config/config.ts";
import type { Limits } from "../../proto/config/limits.ts";
import type { Clock } from "../core/clock.ts";
import type { Logger } from "../core/log.ts";
import type { JsonObject } from "../core/request.ts";
import type { Endorsements } from "../guards/endorsement/endorsements.ts";
import { refusal } from "../guards/flow/standing-rules.ts";
import type { StoreParts } from "../guards/resources/store-flow.ts";
import type { SessionLabels } from "../guards/sessions/session-labels.ts";
import type { Keyring } from "../identity/keyring.ts";
import type { Rates } from "../limits/rates.ts";
import type { OuterRequest } from "../pipeline/ask-model.ts";
import type { LeasedState } from "../state/leased-state.ts";
import type { RecordStore } from "../state/records/record-store.ts";
import type { Revocations } from "../state/revocations.ts";
import type { DecisionLog } from "../telemetry/decision-log.ts";
import type { Metrics } from "../telemetry/metrics.ts";
import type { Approvals } from "./approvals/approvals.ts";
import type { BuiltIn } from "./handles/built-ins.ts";
import type { Handles } from "./handles/handles.ts";
import type { LiveSessions } from "./live-sessions.ts";
import type { ResultFields } from "./result-fields.ts";
import type { Catalog } from "./servers/catalog.ts";

export const MCP_PATH = "/mcp";

/** What dispatch is given of the gateway around it. */
export interface Host {
  /** A reload replaces these, so they are read at each use. */
  readonly latest: { readonly config: Config; readonly keyring: Keyring };
  readonly secret: string;
  readonly limits: Limits;
  readonly clock: Clock;
  readonly log: Logger;
  readonly rates: Rates;
  readonly state: Pick<LeasedState, "current">;
  readonly records: RecordStore | undefined;
  readonly sessions: SessionLabels;
  readonly stores: StoreParts;
  readonly endorsements: Endorsements;
  readonly decisions: DecisionLog;
  readonly metrics: Metrics;
  askModel(body: JsonObject, outer: OuterRequest): Promise<string>;
}

/** Only the endpoint and dispatch itself take all of these. */
export interface BrokerParts extends Host {
  readonly catalog: Catalog;
  readonly liveSessions: LiveSessions;
  readonly handles: Handles;
  readonly fields: ResultFields;
  readonly approvals: Approvals;
  builtIns: ReadonlyMap<string, BuiltIn>;
}

export async function revocationsOf(state: Host["state"]): Promise<Revocations> {
  const revocations = await state.current();
  if (revocations === undefined) throw refusal("retractions_unreadable");
  return revocations;
}

import type { Config } from "../../proto/config/config.ts";
import type { Limits } from "../../proto/config/limits.ts";
import type { Clock } from "../core/clock.ts";
import type { Logger } from "../core/log.ts";
import type { JsonObject } from "../core/request.ts";
import type { Endorsements } from "../guards/endorsement/endorsements.ts";
import { refusal } from "../guards/flow/standing-rules.ts";
import type { SessionLabels } from "../guards/sessions/session-labels.ts";
import type { Caller } from "../identity/caller.ts";
import type { Keyring } from "../identity/keyring.ts";
import type { Resources } from "../limits/permit.ts";
import type { Exchange } from "../pipeline/lifecycle.ts";
import type { LeasedState } from "../state/leased-state.ts";
import type { RecordStore } from "../state/records/record-store.ts";
import type { Revocations } from "../state/revocations.ts";
import type { DecisionLog } from "../telemetry/decision-log.ts";
import type { Metrics } from "../telemetry/metrics.ts";
import type { Approvals } from "./approvals/approvals.ts";
import type { SessionParts } from "./client-session.ts";
import type { BuiltIn } from "./handles/built-ins.ts";
import type { Handles } from "./handles/handles.ts";
import type { Catalog } from "./servers/catalog.ts";

/** What dispatch needs of the gateway around it. A reload replaces the first two. */
export interface Host {
  readonly config: Config;
  readonly keyring: Keyring;
  readonly secret: string;
  readonly limits: Limits;
  readonly clock: Clock;
  readonly log: Logger;
  readonly resources: Pick<Resources, "rates">;
  readonly state: Pick<LeasedState, "current" | "commit">;
  readonly records: RecordStore | undefined;
  readonly sessions: SessionLabels;
  readonly endorsements: Endorsements;
  readonly decisions: DecisionLog;
  readonly metrics: Metrics;
}

/** Sends a chat request through the gateway, as part of `exchange`, and resolves with the reply's text. */
export type Chat = (body: JsonObject, exchange: Exchange<Caller>) => Promise<string>;

export interface BrokerParts extends SessionParts {
  readonly host: Host;
  readonly chat: Chat;
  readonly catalog: Catalog;
  readonly handles: Handles;
  readonly approvals: Approvals;
  builtIns: ReadonlyMap<string, BuiltIn>;
}

export async function revocationsOf({ host }: BrokerParts): Promise<Revocations> {
  const revocations = await host.state.current();
  if (revocations === undefined) throw refusal("retractions_unreadable");
  return revocations;
}

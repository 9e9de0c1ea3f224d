import { derive } from "../../../kvcache/derive.ts";
import { type ErrorCode, GatewayError } from "../../core/errors.ts";
import type { ChatInput, TextInput } from "../../core/request.ts";
import type { Fleet } from "../../fleet/fleet.ts";
import type { Offer } from "../../fleet/offer.ts";
import { type Caller, isReader, withModelRole } from "../../identity/caller.ts";
import type { CallerTrace } from "../../identity/successors.ts";
import type { JobFactory } from "../../isolation/job.ts";
import {
  confinesOf,
  holderOf,
  keyAudience,
  registrantSpecOf,
  tenantAudience,
} from "../../isolation/prefixes/audiences.ts";
import { operatorAudience, type Prefix } from "../../isolation/prefixes/prefix.ts";
import type { StoredPrefix } from "../../state/prefixes/stored-prefix.ts";
import type { Revocations } from "../../state/revocations.ts";

/** What an application registered. It is stored encrypted. */
export interface Registration {
  readonly name: string;
  readonly model: string;
  readonly input: ChatInput | TextInput;
  /** A hash of `input`. */
  readonly digest: string;
  readonly reach: StoredPrefix["reach"];
  readonly by: CallerTrace;
  readonly holder: string;
  readonly confines: string;
}

/** A registration that is in force, and who pays for it. */
export interface InForce {
  readonly prefix: Prefix;
  readonly payer: Caller;
  readonly offer: Offer;
}

/** Why a stored prefix is neither warmed nor read. */
export type Suspension = ErrorCode | "secret_changed" | "state_restored" | "policy_changed";

export interface Circumstances {
  readonly revocations: Revocations;
  readonly wideRevision: number;
}

export interface StandingParts {
  readonly secret: string;
  readonly fleet: Fleet;
  readonly jobs: JobFactory;
}

export function checkMayRegister(caller: Caller): void {
  if (isReader(caller)) {
    const message = "A reader handles untrusted text, and so cannot register prefixes.";
    throw new GatewayError("prefixes_not_allowed", message, { rule: "reader" });
  }
  if (caller.policy.prefixes === "off") {
    const message = "This caller's policy has prefixes: off.";
    throw new GatewayError("prefixes_not_allowed", message, { rule: "policy" });
  }
}

/** A registration is in force while one of `callers` could make it again, for the same readers. */
export function standingOf(
  registration: Registration,
  callers: readonly Caller[],
  circumstances: Circumstances,
  parts: StandingParts,
): InForce | Suspension {
  let suspension: Suspension = "policy_changed";
  for (const caller of callers) {
    const isSame =
      holderOf(caller) === registration.holder && confinesOf(caller) === registration.confines;
    if (!isSame || (registration.reach === "tenant" && caller.policy.prefixes !== "tenant"))
      continue;
    try {
      return inForce(registration, caller, circumstances, parts);
    } catch (error) {
      if (!(error instanceof GatewayError)) throw error;
      suspension = error.code;
    }
  }
  return suspension;
}

/** Throws if `caller` may not register it. */
export function inForce(
  registration: Registration,
  caller: Caller,
  { revocations, wideRevision }: Circumstances,
  { secret, fleet, jobs }: StandingParts,
): InForce {
  const { name, holder, reach } = registration;
  const offer = fleet.offerFor(caller, registration.model);
  const payer = withModelRole(caller, offer.model.role);
  checkMayRegister(payer);
  if (payer.policy.padding !== undefined || offer.model.pacesLanes) {
    const message = "A registration's time would show what padding or this model's lanes hide.";
    throw new GatewayError("prefixes_not_allowed", message, { rule: "paced" });
  }

  const { tenant } = caller.identity;
  const wide = tenantAudience(secret, tenant, wideRevision, revocations);
  const operators = [operatorAudience(secret), operatorAudience(secret, tenant)];
  const [audience, within] =
    reach === "tenant"
      ? [wide, operators]
      : [keyAudience(secret, payer, revocations), [...operators, wide]];
  const input = jobs.asSent(registration.input, tenant);
  const content = input === registration.input ? registration.digest : JSON.stringify(input);
  const spec = registrantSpecOf(payer, revocations);
  // Engines refuse a warm-up from before a purge that covers its accounts, so the epoch is part of it.
  const where = [audience.id, wide.id, offer.name, offer.adapter, JSON.stringify(spec)];
  const id = derive(secret, "prefix", [...where, holder, name, content]);
  const registrant = { spec, model: offer.name };
  const prefix = { id, name, input, audience, within, adapter: offer.adapter, registrant };
  return { prefix, payer, offer };
}

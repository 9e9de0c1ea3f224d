import { isPerUser } from "../../kvcache/domain.ts";
import { AUDIT_KEYS_FILE } from "../../proto/config/audit-keys.ts";
import type { Config } from "../../proto/config/config.ts";
import { keyHashOf } from "../../proto/config/keys.ts";
import { type Policy, READER_ROLE } from "../../proto/config/policies.ts";
import { InputError } from "../../proto/input/input-error.ts";
import { sha256Hex } from "../../proto/support/bearer-token.ts";
import type { Sender } from "./plan.ts";
import { keyOf, type SenderFlags, VICTIM_NAME } from "./senders.ts";

/** The audit that a config calls for, as far as there are keys for it. */
interface VictimsAudit {
  readonly victim: Sender;
  readonly probes: readonly Sender[];
  readonly isPadded: boolean;
  readonly untested: readonly string[];
}

export interface PromisedBoundaries extends VictimsAudit {
  readonly sharedPolicies: readonly string[];
}

type Entry = Config["keys"][number];
type Holder = Entry & { readonly key: string };

const SESSION_HEADER = "kvfence-session";

/** A stored key that the config no longer has is passed over, where a given one is refused. */
export function promisedBoundaries(
  config: Config,
  model: string,
  flags: SenderFlags,
  storedKeys: readonly string[],
): PromisedBoundaries {
  const victimKey = flags.victimKey ? keyOf(VICTIM_NAME, flags.victimKey) : undefined;
  const probeKeys = (flags.probeKey ?? []).map((key) => keyOf("a probe", key));
  const given = victimKey ? [victimKey, ...probeKeys] : probeKeys;
  const hashes = new Set(config.keys.map(keyHashOf));
  if (given.some((key) => !hashes.has(sha256Hex(key))))
    throw new InputError("--config: a key that was given is not in the config");
  const holders = holdersOf(config, model, [...given, ...storedKeys]);
  const sharedPolicies = Object.entries(config.policies).flatMap(([name, { scope, padding }]) =>
    scope === "shared" && padding === undefined ? name : [],
  );
  const [best] = holders
    .filter(({ key }) => key === (victimKey ?? key))
    .map((holder) => auditOf(holder, holders, config))
    .sort((left, right) => right.probes.length - left.probes.length);
  if (best === undefined) {
    throw new InputError(
      `--config: ${victimKey ? "the victim's key is not one" : "no key is at hand"} that may chat with ${model}; give such a key with --victim-key, or put keys of two tenants in ${AUDIT_KEYS_FILE} beside the config, one a line`,
    );
  }
  if (best.probes.length === 0) {
    const gaps = [...sharedPolicies.map(sharingWords), ...best.untested];
    const reasons = gaps.join(" ") || "It promises none.";
    throw new InputError(`--config: no boundary can be tested. ${reasons}`);
  }
  const otherModels = Object.keys(config.models).filter((name) => name !== model);
  const untested = [
    ...best.untested,
    otherModels.length > 0 && `The models ${otherModels.join(", ")}.`,
    Object.keys(config.issuers).length > 0 && "Callers who bring a token from an issuer.",
    config.keys.some(({ proxy }) => proxy) &&
      "Callers behind a proxy, which need an audit from its URL.",
  ];
  return { ...best, sharedPolicies, untested: untested.filter((text) => typeof text === "string") };
}

export function sharingWords(policy: string): string {
  return `The policy ${policy} has scope: shared, so its callers share one cache, and can test guesses at each other's prompts.`;
}

/** The entries whose key is in the config or was given, and that can ask this model for free text. */
function holdersOf({ keys, policies }: Config, model: string, given: readonly string[]): Holder[] {
  return keys.flatMap((entry) => {
    if (entry.disabled || Date.parse(entry.expires ?? "") <= Date.now()) return [];
    const key = entry.key ?? given.find((one) => sha256Hex(one) === entry.sha256);
    const mayAsk = policies[entry.policy]?.models?.includes(model) ?? true;
    return key !== undefined && mayAsk && entry.role !== READER_ROLE && !entry.proxy
      ? { ...entry, key }
      : [];
  });
}

function auditOf(own: Holder, holders: readonly Holder[], config: Config): VictimsAudit {
  const policy = config.policies[own.policy];
  if (policy === undefined) throw new Error("a checked config has each key's policy");
  const victim = senderOf(VICTIM_NAME, own, policy, config);
  const probes: Sender[] = [];
  const untested: string[] = [];

  // The closest key, since any other difference could hide a leak across this one.
  const distance = (other: Entry): number =>
    (["policy", "role", "user", "session"] as const).filter((field) => other[field] !== own[field])
      .length;
  const addKeyed = (name: string, isAcross: (other: Entry) => boolean): void => {
    const [other] = holders
      .filter(isAcross)
      .sort((left, right) => distance(left) - distance(right));
    if (other) probes.push(senderOf(name, other, policy, config));
    else untested.push(`The boundary to ${name}: no key for one was at hand.`);
  };
  const isColleague = (other: Entry): boolean => other.tenant === own.tenant;
  const isOtherRole = (other: Entry): boolean => isColleague(other) && other.role !== own.role;
  const { scope } = policy;
  const isPadded = policy.padding !== undefined;
  const isBesideUsers = (other: Entry): boolean =>
    isColleague(other) && other.user !== own.user && other.role === own.role;

  if (scope !== "shared" || isPadded) addKeyed("another tenant", (other) => !isColleague(other));
  if (isPerUser(scope) || isPadded) addKeyed("another user", isBesideUsers);
  if (config.keys.some(isOtherRole)) addKeyed("another role", isOtherRole);
  if (victim.body?.user && isPerUser(scope))
    probes.push({ ...victim, name: "another end user", body: { user: "audit-probe" } });
  if (victim.headers?.[SESSION_HEADER])
    probes.push({
      ...victim,
      name: "another session",
      headers: { [SESSION_HEADER]: "audit-probe" },
    });

  const otherPolicies = new Set(config.keys.map((entry) => entry.policy));
  otherPolicies.delete(own.policy);
  if (otherPolicies.size > 0)
    untested.push(`Victims under the policies ${[...otherPolicies].join(", ")}.`);
  return { victim, probes, isPadded, untested };
}

/** Every sender names the same end user and session, so that only its key sets it apart. */
function senderOf(name: string, holder: Holder, victims: Policy, config: Config): Sender {
  const { scope, endUsers } = victims;
  const facts = (["tenant", "user", "session", "role", "policy"] as const).flatMap((field) =>
    holder[field] === undefined ? [] : `${field} ${holder[field]}`,
  );
  const namesEndUser = endUsers === "require" || (endUsers === "narrow" && isPerUser(scope));
  return {
    name,
    key: holder.key,
    holder: facts.join(", "),
    scope: config.policies[holder.policy]?.scope,
    body: namesEndUser ? { user: "audit-victim" } : {},
    headers: scope === "session" ? { [SESSION_HEADER]: "audit-victim" } : {},
  };
}

import { loadConfig } from "../../../proto/config/load.ts";
import { InputError } from "../../../proto/input/input-error.ts";
import { SYSTEM_CLOCK } from "../../core/clock.ts";
import { GatewayError } from "../../core/errors.ts";
import { createLogger } from "../../core/log.ts";
import { Fleet } from "../../fleet/fleet.ts";
import { labelOf } from "../../guards/flow/wire.ts";
import { type Caller, withModelRole } from "../../identity/caller.ts";
import { ANY } from "../../identity/roster.ts";
import { applyPolicy, checkEndUser } from "../../pipeline/policy.ts";
import { fleetContextOf, fleetInputsOf, realEngineFor } from "../../server/deployment.ts";
import { checkMayRegister } from "../../server/prefixes/standing.ts";
import { NOTHING_REVOKED } from "../../state/revocations.ts";
import { newSecret } from "../../state/secret.ts";
import type { Difference } from "./difference.ts";
import { type Explanation, explain, lengthOf, type Share } from "./explanation.ts";
import { assumeRegistered, readSavedPrefix, type SavedPrefix } from "./saved-prefixes.ts";
import { type ApiName, readSavedRequest } from "./saved-request.ts";

export interface ExplainFlags {
  readonly config: string;
  readonly tenant?: string;
  readonly user?: string;
  readonly policy?: string;
  readonly session?: string;
  readonly prefix?: readonly string[];
  readonly api?: ApiName;
  readonly json?: boolean;
}

interface Report extends Explanation {
  readonly api: ApiName;
  readonly model: string;
  readonly policies: readonly string[];
  readonly dropped: readonly string[];
}

const ADVICE: Record<NonNullable<Explanation["miss"]>["reason"], string> = {
  whitespace: "only white space differs. Register the text exactly as the client sends it",
  text_before: "other text comes before it. Have the client send that text after the prompt",
  text_differs:
    "the text differs. The worker and the plugins share what comes before the difference. For a " +
    "stock engine, register that part alone, or the new version",
  tools_differ:
    "the tools differ. The worker and the plugins share those before the difference, and a stock " +
    "engine none. To share them all, register this list too, under another name",
  private_tail:
    "private text follows it, and most templates write the tools after that. Set privateTail: user",
  mid_sentence:
    "the request goes on in its last sentence, where no marker can go. Start the rest on a new line",
  unlike: "the request is not much like it",
};

/** `kvfence explain`. It takes the gateway's own steps up to the choice of a domain, and contacts nothing. */
export async function runExplain(file: string, flags: ExplainFlags): Promise<void> {
  const config = loadConfig(flags.config);
  const { api, body, request: asked, dropped } = readSavedRequest(file, config.limits, flags.api);
  const inputs = fleetInputsOf(config, newSecret(), createLogger("silent"), SYSTEM_CLOCK);
  const fleet = new Fleet(config, fleetContextOf(inputs, config), realEngineFor);
  try {
    const holder = callerOf(inputs.keyring.roster, flags);
    const offer = fleet.offerFor(holder, asked.model);
    const caller = withModelRole(holder, offer.model.role);
    const { request } = applyPolicy(asked, caller, offer, dropped);
    checkEndUser(asked, caller);
    const isLabelled = labelOf(body, {}, config.limits) !== undefined;
    const facts = { session: flags.session, revocations: NOTHING_REVOKED, isLabelled };
    const saved = (flags.prefix ?? []).map((each) => readSavedPrefix(each, config.limits));
    if (saved.length > 0) checkMayRegister(caller);
    const isForModel = ({ model }: SavedPrefix): boolean =>
      fleet.offerFor(holder, model).name === offer.name;
    assumeRegistered(saved.filter(isForModel), inputs.jobs, caller, request);
    const explanation = explain(inputs.jobs.create(request, caller, facts), inputs.jobs);

    const heading = { api, model: offer.name, policies: caller.policyNames, dropped: [...dropped] };
    const report: Report = { ...heading, ...explanation };
    const json = JSON.stringify({ schemaVersion: 1, ...report }, null, 2);
    console.log(flags.json ? json : summaryOf(report));
  } catch (error) {
    if (!(error instanceof GatewayError)) throw error;
    throw new InputError(`${file}: the gateway would answer ${error.code}: ${error.message}`);
  } finally {
    await fleet.close();
  }
}

/** The first that fits the flags. An issuer's entry fits any name, and takes the one given. */
function callerOf(roster: readonly Caller[], { tenant, user, policy }: ExplainFlags): Caller {
  const fits = (own: string | undefined, wanted: string | undefined): boolean =>
    wanted === undefined || own === wanted || own === ANY;
  const caller = roster.find(
    ({ identity, policyNames }) =>
      fits(identity.tenant, tenant) &&
      fits(identity.user, user) &&
      (policy === undefined || policyNames.includes(policy)),
  );
  if (caller === undefined)
    throw new InputError("no key or issuer fits --tenant, --user and --policy");
  const names = { tenant: tenant ?? caller.identity.tenant, user: user ?? caller.identity.user };
  return { ...caller, identity: { ...caller.identity, ...names } };
}

/** Whatever comes from the request is quoted, so that its white space shows and it cannot steer a terminal. */
function summaryOf(report: Report): string {
  const { api, model, policies, dropped, domain, prompt, prefix, shared, miss, notes } = report;
  const { sharedToDifference, nearestPrefix } = report;
  const parts = Object.entries(domain).filter(([, value]) => value !== undefined);
  const described = (share: Share): string => {
    const percent = Math.floor((100 * lengthOf(share)) / Math.max(1, shared.of));
    return `${share.text} characters of text and ${share.tools} of tools, ${percent}% of ${shared.of}`;
  };
  const lines = [
    `Request  ${api}, to the model ${model}, under the policy ${policies.join(" and ")}`,
    `Domain   ${parts.map(([name, value]) => `${name} ${quoted(value)}`).join(", ")}`,
    ...(prefix === undefined ? [] : [`Prefix   ${prefix}`]),
    `Prompt   ${prompt ?? "none matched"}`,
    `Shared   ${described(shared)}`,
  ];
  if (lengthOf(sharedToDifference) > lengthOf(shared)) {
    lines.push(`         On the worker or with a plugin, ${described(sharedToDifference)}`);
  }
  if (dropped.length > 0) lines.push(`Dropped  ${dropped.map(quoted).join(", ")}`);
  if (miss) {
    const verb = prompt ? "It matches" : "The nearest prompt is";
    lines.push("", `${verb} ${miss.prompt}, but ${ADVICE[miss.reason]}.`, ...linesOf(miss));
  }
  if (nearestPrefix && nearestPrefix.difference.where !== miss?.difference.where) {
    const advice =
      `The nearest prefix is ${nearestPrefix.prefix}, but the request departs from it. The worker ` +
      "and the plugins share what comes before that. For a stock engine, register that part too.";
    lines.push("", advice, ...linesOf(nearestPrefix));
  }
  return [...lines, ...notes.map((note) => `\n${note}`)].join("\n");
}

function linesOf({ difference }: { readonly difference: Difference }): string[] {
  return [
    `The first difference is in ${difference.where}:`,
    `  registered  ${quoted(difference.registered)}`,
    `  sent        ${quoted(difference.sent)}`,
  ];
}

function quoted(value: unknown): string {
  return JSON.stringify(value);
}

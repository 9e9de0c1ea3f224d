import { formatNumber, plural } from "../../../proto/report/numbers.ts";
import type { ChoiceName } from "../choices.ts";
import type { Figures } from "../figures.ts";
import type { ChoicePlan, Plan } from "../plan.ts";
import { type Range, rangeOf } from "../sensitivity.ts";
import type { Subject } from "./subject.ts";

const CHOICE_TITLES: Readonly<Record<ChoiceName, string>> = {
  shared: "One shared cache",
  salt: "A salt alone",
  marker: "A stock engine with the marker",
  plugin: "vLLM with the plugin",
  dedicated: "Replicas for each tenant",
  lanes: "The built-in worker with lanes",
  pacedLanes: "Any other engine with lanes",
};

export function titleOf({ engine }: Plan, name: ChoiceName): string {
  return name === "plugin" && engine === "sglang" ? "SGLang with the plugin" : CHOICE_TITLES[name];
}

const UNANSWERED = "This log cannot show what isolation costs.";

/** What a report opens with. */
export interface Answer {
  readonly headline: string;
  readonly sentences: readonly string[];
  /** Missing inputs that could change it greatly. */
  readonly warnings: readonly string[];
}

export function answerOf(subject: Subject): Answer {
  const { plan } = subject;
  const named = (wanted: string | null): ChoicePlan | undefined =>
    plan.choices.find(({ name }) => name === wanted);
  const shared = named("shared");
  if (shared === undefined) throw new Error("every plan prices one shared cache");
  const best = named(plan.recommended);
  const words = best ? isolating(plan, best, shared, named("salt")) : bounding(plan, shared);
  const { headline, sentences } =
    best && subject.traffic.hidesSharing
      ? { headline: UNANSWERED, sentences: [`As it stands, its traffic needs ${needOf(best)}.`] }
      : words;
  const more = [rangeSentenceOf(subject), ownedSentenceOf(plan)].filter(
    (text) => text !== undefined,
  );
  return { headline, sentences: [...sentences, ...more], warnings: warningsOf(subject) };
}

function isolating(
  plan: Plan,
  best: ChoicePlan,
  shared: Figures,
  salt: ChoicePlan | undefined,
): Omit<Answer, "warnings"> {
  const sentences = [
    `${titleOf(plan, best.name)} (${best.design}) is the cheapest way, and needs ${needOf(best)}.`,
    `${CHOICE_TITLES.shared} needs ${needOf(shared)}.`,
    salt && salt !== best && `${CHOICE_TITLES.salt} needs ${comparisonOf(salt, shared)}.`,
  ];
  return {
    headline: `Isolating ${plan.scope}s costs ${extraOf(best, shared)}.`,
    sentences: sentences.filter((text) => typeof text === "string"),
  };
}

/** With no identities, isolation lies somewhere between one cache for all and none. */
function bounding(plan: Plan, shared: Figures): Omit<Answer, "warnings"> {
  if (shared.blockHitRatio === 0) {
    return {
      headline: UNANSWERED,
      sentences: [
        "Nothing in it hits even one shared cache, and it does not say who sent each request.",
        `With no hits, its traffic needs ${needOf(shared)}.`,
      ],
    };
  }
  const none = plan.designs.find(({ name }) => name === "none") ?? shared;
  return {
    headline: `At worst, isolation costs ${extraOf(none, shared)}.`,
    sentences: [
      "The log does not say who sent each request, so this is the cost of losing every hit.",
      `One shared cache needs ${needOf(shared)}. With no cache, it takes ${needOf(none)}.`,
    ],
  };
}

function extraOf(own: Figures, shared: Figures): string {
  if (own.gpus === null || shared.gpus === null) {
    const hours = own.replicaHours - shared.replicaHours;
    return hours > 0 ? `${formatNumber(hours)} extra replica-hours of prefill` : "no extra prefill";
  }
  const extra = own.gpus - shared.gpus;
  const cost = extra > 0 ? plural(extra, "extra GPU") : "no extra GPUs";
  return `${cost}, in a fleet of ${formatNumber(own.gpus)}`;
}

function needOf({ gpus, replicasAtPeak, monthlyCost, replicaHours }: Figures): string {
  if (gpus === null || replicasAtPeak === null)
    return `${formatNumber(replicaHours)} replica-hours of prefill`;
  const replicas = gpus === replicasAtPeak ? "" : ` in ${plural(replicasAtPeak, "replica")}`;
  const cost = monthlyCost === null ? "" : `, at ${formatNumber(monthlyCost)} a month`;
  return `${plural(gpus, "GPU")}${replicas}${cost}`;
}

/** Completes "A salt alone needs …". Like the tables, it measures from one shared cache. */
function comparisonOf(other: Figures, shared: Figures): string {
  const gpus = (other.gpus ?? 0) - (shared.gpus ?? 0);
  if (gpus !== 0) {
    const money = Math.abs((other.monthlyCost ?? 0) - (shared.monthlyCost ?? 0));
    const [count, amount] = gpus > 0 ? ["more GPU", "more"] : ["fewer GPU", "less"];
    const cost = money > 0 ? `, and costs ${formatNumber(money)} a month ${amount}` : "";
    return `${plural(Math.abs(gpus), count)} than one shared cache${cost}`;
  }
  const percent = Math.round(100 * (other.prefillTokens / (shared.prefillTokens || 1) - 1));
  if (percent === 0) return "about as much prefill as one shared cache";
  return `${formatNumber(Math.abs(percent))}% ${percent > 0 ? "more" : "less"} prefill than one shared cache`;
}

function rangeSentenceOf({ plan, traffic }: Subject): string | undefined {
  const { sensitivities, gpusRange, recommended } = plan;
  if (sensitivities.length === 0 || gpusRange === null) return undefined;
  const extra = formatRange(rangeOf(sensitivities.flatMap((one) => one.extraGpus)));
  const isolation =
    recommended && !traffic.hidesSharing ? `, of which isolation costs ${extra}` : "";
  return `If one of the uncertain inputs is off, expect ${formatRange(gpusRange)} GPUs${isolation}.`;
}

function ownedSentenceOf({ ownedFleet, gpusRange, recommended }: Plan): string | undefined {
  if (ownedFleet === null || gpusRange === null) return undefined;
  const { gpus, usableGpus, spareGpus, verdict } = ownedFleet;
  const whole = usableGpus < gpus ? ` (${formatNumber(usableGpus)} in whole replicas)` : "";
  const yours = `Your ${plural(gpus, "GPU")}${whole} ${gpus === 1 ? "is" : "are"}`;
  const purpose = recommended === null ? " for one shared cache" : "";
  if (spareGpus < 0) {
    const doubt =
      verdict === "uncertain" ? `, though it may need only ${formatNumber(gpusRange[0])}` : "";
    return `${yours} ${formatNumber(-spareGpus)} too few${purpose}${doubt}.`;
  }
  const doubt = verdict === "uncertain" ? `, though it may need ${formatNumber(gpusRange[1])}` : "";
  return `${yours} enough${purpose}, with ${formatNumber(spareGpus)} to spare${doubt}.`;
}

export function formatRange([low, high]: Range): string {
  return low === high ? formatNumber(low) : `${formatNumber(low)} to ${formatNumber(high)}`;
}

function warningsOf({ plan, traffic, hardware }: Subject): string[] {
  const hasPeak = plan.peakRequestsPerSecond !== null;
  const remedy =
    hardware.kvRoomBytes === undefined
      ? "Give --gpu-memory-gib, --weights-gib and --model-config."
      : "Sizing it needs a rate of requests.";
  const warnings = [
    ...traffic.warnings,
    plan.isCacheUnlimited &&
      `The cache is assumed unlimited, so a real fleet may need far more. ${remedy}`,
    !hasPeak && "Give --requests-per-second for a count of GPUs.",
    ...hardware.warnings,
    !plan.sizedFor.includes("decode") &&
      `Sized for ${plan.sizedFor.length === 1 ? "prefill only" : "prefill and memory only"}. To count decoding, give ${hardware.decode ? "--output-tokens" : "--decode-tps and a reply's length"}.`,
    hasPeak && hardware.gpuPrice === undefined && "Give --gpu-price for the cost a month.",
  ];
  return warnings.filter((text) => typeof text === "string");
}

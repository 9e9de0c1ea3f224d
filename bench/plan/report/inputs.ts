import { formatBytes, formatNumber, formatPercent, plural } from "../../../proto/report/numbers.ts";
import { HOURS_PER_MONTH } from "../figures.ts";
import type { Hardware, Rate } from "../hardware.ts";
import type { HelmValues } from "../helm-values.ts";
import { LANE_EFFICIENCY, laneCountOf } from "../tenant-fleets.ts";
import type { Basis } from "../traffic/traffic.ts";
import { answerOf } from "./answer.ts";
import type { Subject } from "./subject.ts";

type Row = [input: string, value: string, source: string];

const SOURCES: Readonly<Record<Basis, string>> = {
  measured: "measured",
  replayed: "the log",
  assumed: "given",
};

/** Each input with where it came from. Nothing else in a report needs such a mark. */
export function inputsTable(subject: Subject): string[][] {
  const rows = [...trafficRows(subject), ...hardwareRows(subject)];
  return [["Input", "Value", "Source"], ...rows.filter((row) => Array.isArray(row))];
}

function trafficRows({ traffic, flags }: Subject): (Row | undefined)[] {
  const {
    peakRequestsPerSecond: peak,
    peakFactor = 1,
    outputTokensPerRequest: outputTokens,
  } = traffic;
  const givesBoth = flags.requestsPerSecond && (flags.peakFactor || peakFactor === 1);
  const usesLog = traffic.basis === "replayed" && traffic.peakBasis === "assumed" && !givesBoth;
  const meanPrompt = Math.round(traffic.promptTokens / traffic.requests);
  return [
    rowOf(peak, (rate) => [
      "Peak",
      `${formatNumber(rate)} requests a second${peakFactor === 1 ? "" : `, ${formatNumber(peakFactor)} times the mean`}`,
      usesLog ? "given, and the log" : SOURCES[traffic.peakBasis],
    ]),
    ["Mean prompt", plural(meanPrompt, "token"), SOURCES[traffic.basis]],
    rowOf(outputTokens, (tokens) => [
      "Mean reply",
      plural(Math.round(tokens), "token"),
      SOURCES[traffic.outputBasis],
    ]),
  ];
}

function hardwareRows({ plan, hardware, flags }: Subject): (Row | undefined)[] {
  const { prefill, decode, stream, gpusPerReplica, kvOnReplica, kvRoomBytes, host } = hardware;
  const kvSource = flags.modelConfig === undefined ? "given" : "the model's config";
  const sourceOf = (flag: string): string =>
    flags.defaulted.includes(flag) ? "the default" : "given";
  const ifSized = (limit: "decode" | "memory", rate: Rate | undefined): Rate | undefined =>
    plan.sizedFor.includes(limit) ? rate : undefined;
  return [
    ["A replica", plural(gpusPerReplica, "GPU"), sourceOf("gpusPerReplica")],
    rateRow("Its prefill", prefill),
    rateRow("Its decoding, over all requests", ifSized("decode", decode)),
    rateRow("One reply's speed", ifSized("memory", stream)),
    rowOf(kvRoomBytes, (bytes) => ["Its GPU memory for KV", formatBytes(bytes), "given"]),
    rowOf(host, ({ bytes, bytesPerSecond }) => [
      "Its cache in host memory",
      `${formatBytes(bytes)}, read at ${formatBytes(bytesPerSecond)} a second`,
      flags.hostGibPerSecond === undefined ? "given, at a placeholder rate" : "given",
    ]),
    rowOf(kvOnReplica?.bytesPerToken, (bytes) => [
      "KV for a token, over its GPUs",
      plural(bytes, "byte"),
      kvSource,
    ]),
    rowOf(kvOnReplica?.stateBytesPerRequest || undefined, (bytes) => [
      "Recurrent state for a request",
      formatBytes(bytes),
      kvSource,
    ]),
    ["Headroom", formatPercent(hardware.headroom), sourceOf("headroom")],
    rowOf(hardware.gpuPrice, (price) => [
      "A GPU's price",
      `${formatNumber(price)} an hour, for ${HOURS_PER_MONTH} hours a month`,
      "given",
    ]),
    rowOf(flags.hostGibPrice, (price) => [
      "Host memory's price",
      `${price} a GiB for an hour`,
      "given",
    ]),
  ];
}

function rateRow(input: string, given: Rate | undefined): Row | undefined {
  return rowOf(given, (rate) => [
    input,
    `${formatNumber(rate.tokensPerSecond)} tokens a second`,
    rate.isPlaceholder ? "a placeholder" : SOURCES[rate.basis],
  ]);
}

function rowOf<Value>(value: Value | undefined, make: (value: Value) => Row): Row | undefined {
  return value === undefined ? undefined : make(value);
}

/** What else the figures rest on, in sentences. */
export function notesOf(subject: Subject): string[] {
  const { plan, traffic, hardware, flags } = subject;
  const { warnings } = answerOf(subject);
  const { kv, kvOnReplica } = hardware;
  const isPriced = (wanted: string): boolean => plan.choices.some(({ name }) => name === wanted);
  const guessed = plan.designs.filter(({ basis }) => basis.blockHitRatio === "assumed");
  const notes = [
    ...plan.assumptions.filter((text) => !warnings.includes(text)),
    guessed.length > 0 &&
      guessed.length < plan.designs.length &&
      `The hits of these designs rest on an assumption, and not on the log alone: ${guessed.map(({ name }) => name).join(", ")}.`,
    isPriced("marker") && `The marker adds ${plural(flags.markerTokens, "token")} to every prompt.`,
    isPriced("plugin") &&
      `The plugin keeps ${formatPercent(flags.keptShare)} of KV memory as cache (--kept-share), and no caller reaches its cap.`,
    plan.pluginRefusal && `The plugin is not offered, since ${plan.pluginRefusal}.`,
    isPriced("plugin") &&
      plan.engine === "sglang" &&
      kv?.window &&
      "For this model's windows, the plugin needs SGLang's --disable-hybrid-swa-memory.",
    plan.helmValues && helmNote(plan.helmValues),
    hardware.host &&
      "Host memory holds a copy of the cache, and is paid for only where it adds hits. Without the plugin, callers evict each other from it and no purge reaches it.",
    isPriced("lanes") && lanesNote(laneCountOf(traffic)),
    kv &&
      flags.modelConfig !== undefined &&
      `One copy of a token's KV takes ${plural(kv.bytesPerToken, "byte")}: ${kv.derivation}.`,
    windowNote(hardware),
    kv &&
      kvOnReplica &&
      kvOnReplica.bytesPerToken > kv.bytesPerToken &&
      "Tensor parallelism keeps copies of the KV on a replica's GPUs. Data-parallel attention would not.",
    `Auto padding adds about ${formatNumber(plan.paddingAddedMs)} ms to the mean first token of shared, on an idle replica. It needs replicas for every prompt to miss.`,
  ];
  return notes.filter((note) => typeof note === "string");
}

function windowNote({ engine, kv }: Hardware): string | undefined {
  if (!kv || kv.lowBytesPerToken === kv.bytesPerToken) return undefined;
  const low = plural(kv.lowBytesPerToken, "byte");
  if (engine !== "vllm" || !kv.window)
    return `An engine that drops what is outside a window needs as little as ${low}. Memory is sized at the larger.`;
  const keeper = kv.window.isChunk ? "the plugin" : "vLLM";
  return `Before a prompt's last ${plural(kv.window.tokens, "token")}, ${keeper} keeps only ${low} a token, and is sized so.`;
}

function helmNote(values: HelmValues): string {
  const settings = Object.entries(values).map(([path, value]) => `${path}=${value}`);
  return `To deploy the plugin as priced, give the chart a replica's GPUs and --set ${settings.join(",")}`;
}

function lanesNote(laneCount: number): string {
  return (
    "Only lanes, and replicas for each tenant, keep a tenant from feeling another's work. " +
    `Each of ${laneCount} lanes gets ${formatPercent(LANE_EFFICIENCY.lanes / laneCount)} of a replica's ` +
    `rates, if it fills its own batches, and a reply takes about ${formatNumber(laneCount / LANE_EFFICIENCY.lanes)} times as long. ` +
    `On other engines the gateway paces them: each gets ${formatPercent(LANE_EFFICIENCY.pacedLanes / laneCount)}, ` +
    "and a hit takes as much of that as a miss."
  );
}

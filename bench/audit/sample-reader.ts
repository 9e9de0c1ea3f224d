import { z } from "zod";
import { checked } from "../../proto/input/checked.ts";
import { InputError } from "../../proto/input/input-error.ts";
import { readTextFile } from "../../proto/input/text-file.ts";
import { isJsonObject } from "../../proto/support/json.ts";
import { MIN_TRIALS } from "./judge.ts";
import { DEFAULT_MARGIN } from "./plan.ts";
import {
  type Ending,
  endingLineSchema,
  headerSchema,
  nextPairAfter,
  type Resumption,
  resumptionSchema,
  SAMPLES_FORMAT,
  SAMPLES_VERSION,
  type Samples,
  type Trial,
  trialSchema,
} from "./samples.ts";

const MAX_FILE_BYTES = 256 * 1024 * 1024;

const publishedTimes = z
  .array(z.object({ client_time: z.number(), server_time: z.number().nullish() }))
  .default([]);

/** The files that Gu et al. published with "Auditing Prompt Caching in Language Model APIs". */
const publishedSchema = z.object({
  cache_hit: publishedTimes,
  cache_miss: publishedTimes,
  args: z.object({ model: z.string().optional() }).catch({}),
});

/** Reads our own samples, or the published format. */
export function readSamples(path: string): Samples {
  const text = readTextFile(path, MAX_FILE_BYTES);
  if (text.trim() === "") throw new InputError(`${path}: the file is empty`);
  return /"cache_(hit|miss)"\s*:/.test(text) && !text.includes(SAMPLES_FORMAT)
    ? readPublished(path, text)
    : readOwn(path, text);
}

export function checkEnoughToJudge(path: string, samples: Samples): void {
  for (const [index, { kind, boundary }] of samples.header.comparisons.entries()) {
    for (const arm of kind === "boundary" ? ["hit", "miss"] : []) {
      const usable = samples.trials.filter(
        (trial) => trial.comparison === index && trial.arm === arm && trial.values,
      );
      if (usable.length >= MIN_TRIALS) continue;
      throw new InputError(
        `${path}: the ${arm} arm of "${boundary}" has ${usable.length} usable trials; ` +
          `an audit compares two arms, and needs at least ${MIN_TRIALS} in each`,
      );
    }
  }
}

function readPublished(path: string, text: string): Samples {
  const file = checked(
    publishedSchema,
    parsed(text, `${path}: not valid JSON; the file may be truncated`),
    path,
  );
  const trials = (["hit", "miss"] as const).flatMap((arm) =>
    file[`cache_${arm}`].map(
      ({ client_time, server_time }): Trial => ({
        comparison: 0,
        arm,
        values: { client_time, ...(typeof server_time === "number" && { server_time }) },
      }),
    ),
  );
  const trialsPerArm = Math.min(file.cache_hit.length, file.cache_miss.length);
  return {
    header: {
      format: SAMPLES_FORMAT,
      version: 1,
      model: file.args.model,
      replicas: 1,
      expectsPadding: false,
      timeUnit: "s",
      comparisons: [
        { kind: "boundary", boundary: "recorded probe", trialsPerArm, margin: DEFAULT_MARGIN },
      ],
    },
    trials,
  };
}

function readOwn(path: string, text: string): Samples {
  const lines = text
    .split(/\r\n?|\n/)
    .map((line, index) => ({ line, at: `${path}:${index + 1}` }))
    .filter(({ line }) => line.trim() !== "");
  const [first, ...rest] = lines;
  const opening = parsed(
    first?.line ?? "",
    `${first?.at}: not a samples file, or truncated in its first line`,
  );
  const { format, version } = z.looseObject({}).catch({}).parse(opening);
  if (format !== SAMPLES_FORMAT) {
    throw new InputError(
      `${path}: expected the samples.jsonl of an audit, or JSON with cache_hit and cache_miss`,
    );
  }
  if (Number(version) > SAMPLES_VERSION)
    throw new InputError(`${path}: these samples are from a newer kvfence`);

  let header = checked(headerSchema, opening, path);
  const trials: Trial[] = [];
  const resumptions: Resumption[] = [];
  const endings: Ending[] = [];
  for (const [index, { line, at }] of rest.entries()) {
    const cause =
      index === rest.length - 1
        ? "the file is truncated; delete this line to use the rest"
        : "not valid JSON";
    const json = parsed(line, `${at}: ${cause}`);
    if (isJsonObject(json) && "ended" in json) {
      endings.push(checked(endingLineSchema, json, at).ended);
    } else if (isJsonObject(json) && "resumed" in json) {
      const { resumed } = checked(resumptionSchema, json, at);
      header = { ...header, comparisons: resumed.comparisons };
      resumptions.push({ at: resumed.at, firstPair: nextPairAfter(trials) });
    } else {
      const trial = checked(trialSchema, json, at);
      if (trial.comparison >= header.comparisons.length)
        throw new InputError(`${at}: comparison: the first line lists no such comparison`);
      trials.push(trial);
    }
  }
  if (!header.comparisons.some(({ kind }) => kind === "boundary"))
    throw new InputError(`${path}: it lists no boundary`);
  return { header, trials, resumptions, endings };
}

function parsed(json: string, complaint: string): unknown {
  try {
    return JSON.parse(json);
  } catch {
    throw new InputError(complaint);
  }
}

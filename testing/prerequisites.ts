import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { DEFAULT_SOURCE } from "../proto/worker/settings.ts";
import { hubFolder } from "../workers/model/hub.ts";

/** The options of a test that needs one of the things below. It runs in `npm run test:outside`. */
export const OUTSIDE = { tags: ["outside"] };

/** The options of such a test that CI has no time for. It runs in `npm run test:heavy`. */
export const HEAVY = { tags: ["outside", "heavy"] };

/** Skips the test with a reason, or fails it where nothing may be missing, as in CI. */
export function missing(context, reason) {
  if (process.env.KVFENCE_TEST_STRICT) throw new Error(`This test may not skip here: ${reason}`);
  return context.skip(reason);
}

let download;

/** The default model's folder, downloaded once. */
export async function needRealModel(context) {
  download ??= hubFolder(DEFAULT_SOURCE, process.env);
  return download.catch((error) => missing(context, error.message.split("\n")[0]));
}

export function hasProgram(program) {
  return spawnSync(program, ["--version"]).error === undefined;
}

export function needProgram(context, program) {
  if (!hasProgram(program)) missing(context, `${program} is not on the PATH`);
}

/** A file of public data. Nothing installs that, so even CI may run without naming a folder of it. */
export function needData(context, name) {
  const folder = process.env.KVFENCE_TEST_DATA;
  if (!folder) return context.skip("KVFENCE_TEST_DATA is not set");
  const path = join(folder, name);
  return existsSync(path) ? path : missing(context, `KVFENCE_TEST_DATA has no ${name}`);
}

import { existsSync, statSync } from "node:fs";
import { resolve } from "node:path";
import { InputError } from "../../proto/input/input-error.ts";
import { withScratchFolder } from "../../proto/support/scratch-folder.ts";
import { isHubName, TINY_SOURCE } from "../../proto/worker/settings.ts";
import { writeTinyModel } from "./tiny.ts";

/** Calls `load` with the folder of `source`: `tiny`, a local folder, or a hub name. */
export async function withModelFolder<Loaded>(
  source: string,
  load: (folder: string) => Promise<Loaded>,
): Promise<Loaded> {
  if (source === TINY_SOURCE) return withTinyFolder(load);
  if (existsSync(source) && statSync(source).isDirectory()) return load(resolve(source));
  if (isHubName(source)) {
    const { hubFolder } = await import("./hub.ts");
    return load(await hubFolder(source, process.env));
  }
  throw new InputError(`${source} is not a folder, a hub name such as owner/model, or tiny`);
}

function withTinyFolder<Loaded>(load: (folder: string) => Promise<Loaded>): Promise<Loaded> {
  return withScratchFolder("tiny", async (folder) => {
    await writeTinyModel(folder);
    return load(folder);
  });
}

import { homedir } from "node:os";
import { join } from "node:path";
import { readTextFile } from "../input/text-file.ts";

const MAX_TOKEN_BYTES = 64 * 1024;

/** Whether one of the hub's switches is on, as `huggingface_hub` reads them. */
export function isSwitchedOn(value: string | undefined): boolean {
  return /^(1|true|yes|on)$/i.test(value ?? "");
}

/** The token that `hf auth login` saved, looked for where `huggingface_hub` looks. */
export function savedToken(env: NodeJS.ProcessEnv): string | undefined {
  if (isSwitchedOn(env.HF_HUB_DISABLE_IMPLICIT_TOKEN)) return undefined;
  const hubHome = env.HF_HOME || join(env.XDG_CACHE_HOME || "~/.cache", "huggingface");
  const path = (env.HF_TOKEN_PATH || join(hubHome, "token"))
    .replace(/^~(?=[/\\])/, () => env.HOME || homedir())
    .replace(/\$(?:(\w+)|\{(\w+)\})/g, (text, bare, braced) => env[bare ?? braced] ?? text);
  try {
    return /^[!-~]+$/.exec(readTextFile(path, MAX_TOKEN_BYTES).trim())?.[0];
  } catch {
    // Public models need no token, so a file that cannot be read must not stop them.
    return undefined;
  }
}

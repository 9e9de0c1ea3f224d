import { randomBytes, randomUUID } from "node:crypto";
import { existsSync, linkSync, mkdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { z } from "zod";
import { MIN_SECRET_LENGTH } from "../../proto/config/schema.ts";
import { InputError, messageOf, systemCodeOf } from "../../proto/input/input-error.ts";
import { readJsonFile } from "../../proto/input/text-file.ts";

const SECRET_FILE = "secret.json";
const SECRET_FORMAT_VERSION = 1;

const secretFileSchema = z.object({
  version: z.literal(SECRET_FORMAT_VERSION),
  secret: z.string().min(MIN_SECRET_LENGTH),
});

export function newSecret(): string {
  return randomBytes(32).toString("base64url");
}

/** The deployment secret kept in `folder`, made on first use. A damaged file is never replaced. */
export function storedSecret(folder: string): string {
  const path = join(folder, SECRET_FILE);
  if (!existsSync(path)) {
    createOnce(folder, path, { version: SECRET_FORMAT_VERSION, secret: newSecret() });
  }
  try {
    return secretFileSchema.parse(readJsonFile(path)).secret;
  } catch (error) {
    const problem =
      error instanceof InputError ? error.message : `${path}: damaged, or from a newer kvfence`;
    throw new InputError(`${problem}. Restore it, or delete it to start again with cold caches.`);
  }
}

/** The file appears whole or not at all, and of two gateways starting together, one wins. */
function createOnce(folder: string, path: string, content: object): void {
  const draftPath = `${path}.${randomUUID()}`;
  try {
    mkdirSync(folder, { recursive: true, mode: 0o700 });
    writeFileSync(draftPath, `${JSON.stringify(content)}\n`, { mode: 0o600, flush: true });
    linkSync(draftPath, path);
  } catch (error) {
    if (existsSync(path)) return;
    throw new InputError(
      `the state folder ${folder} cannot be written (${systemCodeOf(error) ?? messageOf(error)}); ` +
        "point `state` at a writable folder, or set `secret`",
    );
  } finally {
    if (existsSync(draftPath)) rmSync(draftPath);
  }
}

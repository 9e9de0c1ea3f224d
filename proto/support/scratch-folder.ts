import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";

/** Lends `use` a new folder that only this user can read, and removes it afterwards. */
export async function withScratchFolder<Result>(
  purpose: string,
  use: (folder: string) => Promise<Result>,
): Promise<Result> {
  const folder = await mkdtemp(join(tmpdir(), `kvfence-${purpose}-`));
  try {
    return await use(folder);
  } finally {
    // Windows keeps mapped files in place.
    await rm(folder, { recursive: true, force: true }).catch(() => {});
  }
}

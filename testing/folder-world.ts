import { cpSync, existsSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { join as joinPath } from "node:path";
import { onTestFinished } from "vitest";
import { FolderRecords } from "../gateway/state/records/folder-records.ts";
import { scratchFolder } from "./scratch.ts";

/** Two gateways' stores on one real folder, and what can befall it. */
export function folderWorld() {
  const [folder, backup] = [scratchFolder(), scratchFolder()];
  const stores = [new FolderRecords(folder), new FolderRecords(folder)];
  onTestFinished(() => void stores.map((store) => store.close()));
  const wipe = (path = folder) =>
    rmSync(joinPath(path, "records-v1"), { recursive: true, force: true });
  const copy = (from, to) => {
    wipe(to);
    const [source, target] = [from, to].map((path) => joinPath(path, "records-v1"));
    if (existsSync(source)) cpSync(source, target, { recursive: true, preserveTimestamps: true });
  };
  const files = () =>
    readdirSync(folder, { recursive: true })
      .filter((path) => path.startsWith("records-v1") && path.endsWith(".json"))
      .sort()
      .map((path) => joinPath(folder, path));
  /** All the records, or the one that `pick` chooses. */
  const some = (pick, all = files()) =>
    pick === undefined ? all : all.filter((_, index) => index === pick % all.length);
  const damage = (pick) => {
    for (const path of some(pick)) writeFileSync(path, '{"version":1,"rec');
  };
  const evict = (pick) => {
    for (const path of some(pick)) rmSync(path);
  };
  const [save, restore] = [() => copy(folder, backup), () => copy(backup, folder)];
  return [stores, { folder, wipe: () => wipe(), damage, evict, save, restore }];
}

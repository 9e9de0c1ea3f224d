import type { Config } from "../../proto/config/config.ts";
import { isValkeyUrl } from "../../proto/config/schema.ts";
import { InputError } from "../../proto/input/input-error.ts";
import { createLogger, type Logger } from "../core/log.ts";
import { FolderStore } from "./folder-store.ts";
import { tryFolder } from "./folder-trial.ts";
import { MemoryStore } from "./memory-store.ts";
import type { Store } from "./store.ts";
import type { StoreFault } from "./store-fault.ts";
import { FolderUsage } from "./usage/folder-usage.ts";

/** The store that `state` names. Nothing is created. */
export async function storeAt(state: string, log: Logger): Promise<Store> {
  if (isValkeyUrl(state)) return (await import("./valkey-store.ts")).ValkeyStore.open(state, log);
  return new FolderStore(state, log);
}

/** The same, or one in memory in place of a folder that cannot be written. */
export async function openStore(config: Config, log: Logger): Promise<Store> {
  const store = await storeAt(config.state, log);
  if (!(store instanceof FolderStore && needsWrites(config)) || (await store.isUsable()))
    return store;
  log.warn("the state folder cannot be written, so every private cache starts cold at each start");
  return new MemoryStore();
}

/** The same, for a gateway to serve from. Throws an InputError for a store that is unfit. */
export async function openTriedStore(config: Config, log: Logger): Promise<Store> {
  const store = await openStore(config, log);
  const faults = needsWrites(config) ? await store.trial?.() : [];
  for (const { kind, problem, fix } of faults ?? []) {
    if (kind === "unfit") {
      store.close();
      throw new InputError(`state: ${problem} ${fix}`);
    }
    log[kind === "failing" ? "error" : "warn"]({ problem, fix }, "the state store was tried");
  }
  return store;
}

/** For `doctor`, which leaves the store as it was. */
export async function tryStore(config: Config): Promise<StoreFault[]> {
  const { state } = config;
  if (!needsWrites(config)) return [];
  if (!isValkeyUrl(state)) return tryFolder(state, new FolderUsage(state));
  const store = await openStore(config, createLogger("silent"));
  return (await store.trial?.().finally(() => store.close())) ?? [];
}

function needsWrites({ state, admin, usage }: Config): boolean {
  return isValkeyUrl(state) || admin !== undefined || usage.budgets.length > 0;
}

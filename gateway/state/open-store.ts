import type { Config } from "../../proto/config/config.ts";
import { isValkeyUrl } from "../../proto/config/schema.ts";
import type { Logger } from "../core/log.ts";
import { FolderStore } from "./folder-store.ts";
import { MemoryStore } from "./memory-store.ts";
import type { Store } from "./store.ts";

/** The store that `state` names. */
export async function openStore({ state, admin, usage }: Config, log: Logger): Promise<Store> {
  if (isValkeyUrl(state)) return (await import("./valkey-store.ts")).ValkeyStore.open(state, log);
  const store = new FolderStore(state, log);
  const needsWrites = admin !== undefined || usage.budgets.length > 0;
  if (!needsWrites || (await store.isUsable())) return store;
  log.warn("the state folder cannot be written, so every private cache starts cold at each start");
  return new MemoryStore();
}

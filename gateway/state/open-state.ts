import type { Config } from "../../proto/config/config.ts";
import type { Logger } from "../log.ts";
import { FolderStore } from "./folder-store.ts";
import { LeasedState } from "./leased-state.ts";
import { MemoryStore } from "./memory-store.ts";
import type { Store } from "./store.ts";

/** The config's state store. It is first read when the state is started. */
export async function openState(config: Config, log: Logger): Promise<LeasedState> {
  const canPurge = config.admin !== undefined;
  return new LeasedState(await folderOrMemory(config.state, canPurge, log), { canPurge, log });
}

async function folderOrMemory(folder: string, canPurge: boolean, log: Logger): Promise<Store> {
  const store = new FolderStore(folder);
  if (!canPurge || (await store.isWritable())) return store;
  log.warn("the state folder cannot be written, so every private cache starts cold at each start");
  return new MemoryStore();
}

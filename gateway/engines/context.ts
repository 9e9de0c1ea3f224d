import type { Config } from "../../proto/config/config.ts";
import type { Clock } from "../core/clock.ts";
import type { Logger } from "../core/log.ts";
import type { Caller } from "../identity/caller.ts";
import type { PublicPrompt } from "../isolation/public-prompts.ts";
import type { ServerHistories } from "../isolation/server-history.ts";
import type { Commons } from "../limits/commons.ts";
import type { ContextRooms } from "./http/wire/room/context-rooms.ts";

/** What an engine's adapter knows of the deployment. */
export interface EngineContext extends Pick<Config, "limits" | "dns"> {
  readonly modelName: string;
  readonly secret: string;
  readonly prompts: readonly PublicPrompt[];
  /** The engine's names for the model's LoRA adapters that are to share those prompts. */
  readonly adapters?: readonly string[];
  readonly callers: readonly Caller[];
  readonly histories: ServerHistories;
  readonly rooms: ContextRooms;
  readonly clock: Clock;
  readonly log: Logger;
  readonly commons?: Commons;
  /** Padded callers of scope `shared` or `tenant` may be narrowed to scope `user`, and need room as such. */
  readonly narrowsPadded?: boolean;
  /** For `doctor`, which leaves the reserves of a server that is in service alone. */
  readonly isDoctor?: boolean;
}

/** The same, cut down to the callers and prompts that can reach one replica. */
export interface ReplicaContext extends EngineContext {
  readonly name: string;
  readonly url: string;
  /** Its data-parallel rank. Every URL has a rank 0. */
  readonly rank: number;
  readonly pool: string | undefined;
  /** Where `url` has an address from DNS, the host that was looked up. */
  readonly hostname: string | undefined;
  /** Counts a probe among the work that padding allows for, until the function returned is called. */
  noteOwnWork(promptBytes: number): () => void;
}

import type { PublicPrompts } from "../isolation/public-prompts.ts";
import type { Caller } from "../keyring.ts";
import type { Logger } from "../log.ts";

/** What an engine's adapter knows of the deployment. */
export interface EngineContext {
  readonly modelName: string;
  readonly secret: string;
  readonly publicPrompts: PublicPrompts;
  readonly callers: readonly Caller[];
  readonly log: Logger;
}

import type { Session } from "../sessions/session-labels.ts";

/** What the checks on a model's reply must know of the tools that the gateway dispatches itself. */
export interface DispatchLink {
  /** The policy's name for a tool that a model knows as `modelName`, if it is dispatched. */
  nameOf(modelName: string): string | undefined;
  /** Whether a result is a handle or an error in the gateway's own words, and so holds nothing of any server's. */
  isNotice(resultText: string): boolean;
  noteSession(session: Session): Promise<void>;
}

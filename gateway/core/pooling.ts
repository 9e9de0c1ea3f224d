import type { JsonObject, Pooling } from "./request.ts";

export type AskedPooling = Pooling & {
  /** Fields that may change the answer. Each reaches the engine, or the request is refused. */
  readonly options?: JsonObject;
};

import type { Limits } from "../../proto/config/limits.ts";
import type { GatewayError } from "../core/errors.ts";
import type { GenerationEvent } from "../core/events.ts";
import type { InferenceRequest, JsonObject } from "../core/request.ts";

/** A client API is a parser and a renderer. It never sees a domain or an engine. */
export interface ClientApi {
  parse(body: JsonObject, limits: Limits): ParsedRequest;
  /** The body of an error that comes before any of the reply. */
  errorBody(error: GatewayError): object;
}

export interface ParsedRequest {
  readonly request: InferenceRequest;
  readonly isStreamed: boolean;
  readonly renderer: Renderer;
}

/** Renders one reply. */
export interface Renderer {
  /** The server-sent events for one event of a streamed reply. */
  frames(event: GenerationEvent): string;
  /**
   * Ends a streamed reply so that clients raise an error and do not take it for a success. It may
   * be a stream's only frame.
   */
  errorFrame(error: GatewayError): string;
  /** The body of a reply that is not streamed. */
  whole(events: readonly GenerationEvent[]): object;
}

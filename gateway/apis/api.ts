import type { Limits } from "../../proto/config/limits.ts";
import type { Priority } from "../../proto/config/policies.ts";
import type { GatewayError } from "../core/errors.ts";
import type { GenerationEvent, Usage } from "../core/events.ts";
import type { Dropped, JsonObject } from "../core/request.ts";
import type { AskedRequest } from "./caller-names.ts";
import type { Filler } from "./obfuscation.ts";
import type { Transcript } from "./responses/transcript.ts";
import type { TextPlaces } from "./text-places.ts";

/** A client API is a parser and a renderer. It never sees a domain or an engine. */
export interface ClientApi {
  parse(body: JsonObject, limits: Limits, source?: BodySource): ParsedRequest;
  /** Where `parse` takes a `RawText` for a string, and gives the same answer. */
  readonly textPlaces?: TextPlaces;
  /** The body of an error that comes before any of the reply. */
  errorBody(error: GatewayError): object;
  /** Its renderer keeps all of a stream's text. Every renderer keeps tool calls. */
  readonly keepsText?: boolean;
  /** Its requests may refer to earlier turns by id. */
  readonly storesTurns?: boolean;
}

/** What a body was parsed from. Reading it may be costly. */
export interface BodySource {
  readonly text: string;
  /** The stored turns that the body refers to have been put into it. */
  readonly isRecalled?: boolean;
}

/** One that can also say how long a prompt is. */
export interface CountingApi extends ClientApi {
  countBody(tokens: number): object;
}

export interface ParsedRequest {
  readonly request: AskedRequest;
  readonly dropped: Dropped;
  readonly isStreamed: boolean;
  /** Whether the caller asked for token lengths to be hidden, if it said either way. */
  readonly wantsObfuscation?: boolean;
  readonly renderer: Renderer;
  readonly transcript?: Transcript;
  /** Present if several are asked for. `request` is then that of the first. */
  readonly choices?: Choices;
}

/** The parts of a reply to `n`, or to a list of prompts. Each is generated like a request of its own. */
export interface Choices {
  readonly each: readonly Choice[];
  /** Ends a stream, after every choice's own frames. */
  closingFrames(usage: Usage | undefined, filler?: Filler): string;
  /** A reply that is not streamed, from each choice's events. */
  body(replies: readonly (readonly GenerationEvent[])[], usage: Usage | undefined): object;
}

export interface Choice {
  readonly input: AskedRequest["input"];
  /** How many choices for the same prompt come before it. */
  readonly repeat: number;
  readonly renderer: Renderer;
}

/** Renders one reply. Given a `filler`, the same one each time, its frames hide token lengths. */
export interface Renderer {
  /** Set before the first frame, if the reply is to name the tier that served it. */
  priority?: Priority;
  /** The server-sent events for one event of a streamed reply. */
  frames(event: GenerationEvent, filler?: Filler): string;
  /**
   * Ends a streamed reply so that clients raise an error and do not take it for a success. It may
   * be a stream's only frame.
   */
  errorFrame(error: GatewayError, filler?: Filler): string;
  /** The JSON of a reply that is not streamed. */
  whole(events: readonly GenerationEvent[]): string;
}

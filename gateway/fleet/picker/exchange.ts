import type { ClientDuplexStream } from "@grpc/grpc-js";
import type {
  HttpHeaders,
  Metadata,
  ProcessingRequest,
  ProcessingResponse,
  Value,
} from "../../../proto/picker/ext-proc.ts";
import type { Clock } from "../../core/clock.ts";

/** How long a picker has to close a stream whose end it has been told of. */
const LINGER_MS = 5000;
/** It stands for the first token. A picker learns nothing else of a reply, and no count. */
const FIRST_CHUNK = Buffer.from('data: {"choices":[{"text":"a"}]}\n\n');
const LAST_CHUNK = Buffer.from("data: [DONE]\n\n");

/** All that a picker learns of a request. */
export interface Question {
  readonly model: string;
  /** Letters only, so that they need no escaping. */
  readonly prompt: Buffer;
  readonly maxOutputTokens?: number;
  /** Each is `ip:port`. */
  readonly endpoints: readonly string[];
  readonly headers?: Readonly<Record<string, string>>;
}

export type Answer =
  | { readonly kind: "named"; readonly endpoint: string; readonly prefiller: string | undefined }
  | { readonly kind: "status"; readonly status: number };

export type Stream = ClientDuplexStream<ProcessingRequest, ProcessingResponse>;

/** One request's stream to a picker, which counts the request as running until the stream ends. */
export class Exchange {
  /** Rejects if the stream ends without one. */
  readonly answer: Promise<Answer>;
  readonly #stream: Stream;
  readonly #clock: Clock;
  #state: "asked" | "replying" | "over" = "asked";

  constructor(stream: Stream, question: Question, clock: Clock) {
    this.#stream = stream;
    this.#clock = clock;
    this.answer = new Promise((resolve, reject) => {
      stream.on("data", (response: ProcessingResponse) => {
        const answer = answerIn(response);
        if (answer !== undefined) resolve(answer);
      });
      stream.on("error", reject);
      stream.on("end", () => reject(new Error("it closed the stream")));
    });
    stream.on("status", () => {
      this.#state = "over";
    });

    const values = question.endpoints.map((stringValue) => ({ stringValue }));
    const subset = { "x-gateway-destination-endpoint-subset": { listValue: { values } } };
    const metadataContext = metadataOf("envoy.lb.subset_hint", subset);
    const requestHeaders = headersOf({
      ":method": "POST",
      ":path": "/v1/completions",
      "content-type": "application/json",
      ...question.headers,
    });
    stream.write({ requestHeaders, metadataContext });
    stream.write({ requestBody: { body: bodyOf(question), endOfStream: true }, metadataContext });
  }

  noteFirstOutput(endpoint: string): void {
    if (this.#state !== "asked") return;
    this.#state = "replying";
    const served = { "x-gateway-destination-endpoint-served": { stringValue: endpoint } };
    this.#stream.write({
      responseHeaders: headersOf({ ":status": "200", "content-type": "text/event-stream" }),
      metadataContext: metadataOf("envoy.lb", served),
    });
    this.#stream.write({ responseBody: { body: FIRST_CHUNK } });
  }

  /** A request that gave no output is reported as abandoned. */
  end(): void {
    if (this.#state === "asked") this.#stream.cancel();
    if (this.#state === "replying") {
      this.#stream.end({ responseBody: { body: LAST_CHUNK, endOfStream: true } });
      const cancelTimer = this.#clock.after(LINGER_MS, () => this.#stream.cancel(), true);
      this.#stream.on("status", cancelTimer);
    }
    this.#state = "over";
  }
}

function bodyOf({ model, prompt, maxOutputTokens }: Question): Buffer {
  const fields = JSON.stringify({ model, max_tokens: maxOutputTokens, stream: true });
  const opening = Buffer.from(`${fields.slice(0, -1)},"prompt":"`);
  return Buffer.concat([opening, prompt, Buffer.from('"}')]);
}

function headersOf(values: Record<string, string>): HttpHeaders {
  const headers = Object.entries(values).map(([key, text]) => ({
    key,
    rawValue: Buffer.from(text),
  }));
  return { headers: { headers } };
}

function metadataOf(namespace: string, fields: Record<string, Value>): Metadata {
  return { filterMetadata: { [namespace]: { fields } } };
}

function answerIn({ requestHeaders, immediateResponse }: ProcessingResponse): Answer | undefined {
  if (immediateResponse) return { kind: "status", status: immediateResponse.status?.code ?? 0 };
  if (requestHeaders === undefined) return undefined;
  const changes = requestHeaders.response?.headerMutation?.setHeaders ?? [];
  /** A header may go on to list fallbacks, but a picker counts the request on the first. */
  const firstOf = (name: string): string | undefined => {
    const header = changes.find((change) => change.header?.key === name)?.header;
    return (header?.rawValue?.toString() ?? header?.value)?.split(",")[0]?.trim() || undefined;
  };
  return {
    kind: "named",
    endpoint: firstOf("x-gateway-destination-endpoint") ?? "",
    prefiller: firstOf("x-llm-d-prefiller-host-port"),
  };
}

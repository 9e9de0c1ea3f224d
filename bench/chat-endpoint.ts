import { type Dispatcher, Pool } from "undici";
import { InputError, messageOf, systemCodeOf } from "../proto/input/input-error.ts";
import { SERVER_URL_FORMS, serverRootOf } from "../proto/input/server-url.ts";
import { CLIENT_APIS, type ClientApi, type RouteName } from "./client-apis.ts";
import { ReplyRecorder, type TimedReply } from "./reply-recorder.ts";

export interface AskOptions {
  readonly isStreamed?: boolean;
  readonly signal?: AbortSignal;
  /** In lower case. They replace the usual ones. */
  readonly headers?: Readonly<Record<string, string>>;
  /** Ends the connection afterwards, so that the next request has a new one. */
  readonly closesConnection?: boolean;
  /** Stores the body under this name, as a prefix is registered. */
  readonly name?: string;
  /** Called as each piece of a streamed reply's output arrives. */
  readonly onToken?: () => void;
}

/** A request that got no whole reply. The message holds nothing that the server wrote. */
export class RequestFailure extends Error {
  override readonly name = "RequestFailure";
  /** Absent if the server did not answer, or its reply broke off. */
  readonly status: number | undefined;
  readonly retryAfter: string | undefined;

  constructor(message: string, status?: number, retryAfter?: string) {
    super(message);
    this.status = status;
    this.retryAfter = retryAfter;
  }
}

const TIMEOUT_MS = 600_000;

const STATUS_HINTS: Record<number, string> = {
  400: "it refused the request, perhaps because the prompt is longer than the model's context",
  401: "it does not accept the key",
  403: "it does not accept the key",
  404: "check the URL and the model's name",
};

/** Any endpoint for chat, Responses, Messages, completions or embeddings, with every reply timed. */
export class ChatEndpoint {
  readonly root: string;
  readonly #model: string;
  readonly #api: ClientApi;
  readonly #path: string;
  readonly #pool: Pool;

  constructor(url: string, model: string, api: RouteName = "chat", certificateAuthority?: string) {
    const root = serverRootOf(url);
    if (root === undefined) throw new InputError(`--url must be ${SERVER_URL_FORMS}`);
    const { origin } = new URL(root);
    this.root = root;
    this.#model = model;
    this.#api = CLIENT_APIS[api];
    this.#path = root.slice(origin.length) + this.#api.path;
    this.#pool = new Pool(origin, {
      headersTimeout: TIMEOUT_MS,
      bodyTimeout: TIMEOUT_MS,
      connect: { ca: certificateAuthority },
    });
  }

  async ask(
    key: string | undefined,
    fields: object,
    options: AskOptions = {},
  ): Promise<TimedReply> {
    const { isStreamed = true, onToken, name } = options;
    const streaming = isStreamed && this.#api.streamFields(fields);
    const body = JSON.stringify({ model: this.#model, ...fields, ...streaming });
    const headers = {
      "content-type": "application/json",
      ...(key && this.#api.keyHeaders(key)),
      ...options.headers,
    };
    const request = {
      method: name === undefined ? "POST" : "PUT",
      path: name === undefined ? this.#path : `${this.#path}/${name}`,
      headers,
      body,
      signal: options.signal,
      reset: options.closesConnection,
    };

    const recorder = new ReplyRecorder(this.#api, isStreamed, onToken);
    try {
      const response = await this.#pool.request(request);
      recorder.noteHeaders(response.headers);
      if (response.statusCode >= 300) throw await this.#refusalIn(response);
      for await (const chunk of response.body) recorder.noteBytes(chunk);
      return recorder.finish();
    } catch (error) {
      options.signal?.throwIfAborted();
      if (error instanceof RequestFailure) throw error;
      throw new RequestFailure(
        `no reply from ${this.root}: ${systemCodeOf(error) ?? messageOf(error)}`,
      );
    }
  }

  /** Whether the server has deleted what `ask` stored under this name. */
  async remove(key: string, name: string, options: AskOptions): Promise<boolean> {
    const headers = { ...this.#api.keyHeaders(key), ...options.headers };
    const path = `${this.#path}/${name}`;
    const { signal } = options;
    const response = await this.#pool.request({ method: "DELETE", path, headers, signal });
    await response.body.dump();
    return response.statusCode < 300 || response.statusCode === 404;
  }

  close(): Promise<void> {
    return this.#pool.destroy();
  }

  async #refusalIn({
    statusCode,
    headers,
    body,
  }: Dispatcher.ResponseData): Promise<RequestFailure> {
    await body.dump();
    const hint = STATUS_HINTS[statusCode];
    const message = `${this.root} answered ${statusCode}${hint ? `: ${hint}` : ""}`;
    return new RequestFailure(message, statusCode, headers["retry-after"]?.toString());
  }
}

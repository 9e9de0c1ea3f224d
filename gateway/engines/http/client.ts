import { type Dispatcher, Pool } from "undici";
import { ConnectionError, malformed, StatusError } from "./engine-errors.ts";

export type ResponseBody = Dispatcher.ResponseData["body"];

export interface ClientOptions {
  /** With no `/v1` and no final slash. */
  readonly url: string;
  /** The name that the URL's address was found under. */
  readonly hostname: string | undefined;
  readonly connectTimeoutMs: number;
  readonly apiKey: string | undefined;
  readonly certificateAuthority: string | undefined;
}

/** Under the 5 seconds after which uvicorn and llama.cpp close a connection that we might reuse. */
const KEEP_ALIVE_MS = 4000;
const MAX_ERROR_BYTES = 64 * 1024;
const MAX_TEXT_BYTES = 4 * 1024 * 1024;

/** HTTP to one engine. It sends only its own headers, and shows its callers none of the engine's. */
export class EngineClient {
  readonly #pool: Pool;
  readonly #pathPrefix: string;
  readonly #headers: Record<string, string> = { "content-type": "application/json" };

  constructor({ url, hostname, apiKey, certificateAuthority, connectTimeoutMs }: ClientOptions) {
    const { origin, port } = new URL(url);
    // undici takes the name for TLS from this header.
    if (hostname !== undefined) this.#headers.host = port ? `${hostname}:${port}` : hostname;
    this.#pathPrefix = url.slice(origin.length);
    if (apiKey !== undefined) this.#headers.authorization = `Bearer ${apiKey}`;
    this.#pool = new Pool(origin, {
      connect: { timeout: connectTimeoutMs, ca: certificateAuthority },
      keepAliveTimeout: KEEP_ALIVE_MS,
      keepAliveMaxTimeout: KEEP_ALIVE_MS,
      // Every call is given a signal, which carries its deadline.
      headersTimeout: 0,
      bodyTimeout: 0,
    });
  }

  /** Calls `listener` when the server closes a connection unasked, as it does when it stops. */
  onDropped(listener: () => void): void {
    this.#pool.on("disconnect", (_origin, _targets, error) => {
      if (error.code !== "UND_ERR_INFO" && !this.#pool.destroyed) listener();
    });
  }

  /** POSTs `body`, or GETs without one. Anything but a 200 is thrown. */
  async open(path: string, body: object | undefined, signal: AbortSignal): Promise<ResponseBody> {
    const request = {
      method: body === undefined ? "GET" : "POST",
      path: this.#pathPrefix + path,
      headers: this.#headers,
      body: body && wellFormedJson(body),
      signal,
    };
    const response = await this.#pool.request(request).catch((error) => {
      throw signal.reason ?? new ConnectionError(error);
    });
    if (response.statusCode === 200) return response.body;
    const text = await readText(response.body, MAX_ERROR_BYTES, signal).catch(() => "");
    throw new StatusError(response.statusCode, text);
  }

  async text(path: string, body: object | undefined, signal: AbortSignal): Promise<string> {
    return readText(await this.open(path, body, signal), MAX_TEXT_BYTES, signal);
  }

  close(): Promise<void> {
    return this.#pool.destroy();
  }
}

/** Half of a surrogate pair, as left by cutting a string, makes engines fail to parse a body. */
function wellFormedJson(body: object): string {
  const json = JSON.stringify(body);
  if (!json.includes("\\ud")) return json;
  return json.replace(/\\\\|\\ud[89a-f][0-9a-f]{2}/g, (found) =>
    found === "\\\\" ? found : "\ufffd",
  );
}

/** A body's bytes, with a broken connection as our own error. The caller disposes of the body. */
export async function* chunksOf(body: ResponseBody, signal: AbortSignal): AsyncGenerator<Buffer> {
  body.on("error", () => {});
  try {
    yield* body.iterator({ destroyOnReturn: false });
  } catch (error) {
    throw signal.reason ?? new ConnectionError(error);
  }
}

async function readText(
  body: ResponseBody,
  maxBytes: number,
  signal: AbortSignal,
): Promise<string> {
  const chunks: Buffer[] = [];
  let sizeBytes = 0;
  for await (const chunk of chunksOf(body, signal)) {
    chunks.push(chunk);
    sizeBytes += chunk.length;
    if (sizeBytes <= maxBytes) continue;
    body.destroy();
    throw malformed("is too large");
  }
  return Buffer.concat(chunks).toString();
}

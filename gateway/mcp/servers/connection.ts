import { setMaxListeners } from "node:events";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import {
  type CallToolResult,
  CallToolResultSchema,
  ErrorCode,
  isJSONRPCRequest,
  McpError,
  type Progress,
  type RequestId,
  ToolListChangedNotificationSchema,
} from "@modelcontextprotocol/sdk/types.js";
import type { Dispatcher } from "undici";
import type { McpServer } from "../../../proto/config/mcp.ts";
import { MAX_INT32 } from "../../../proto/worker/settings.ts";
import type { Signal } from "../../core/cancellation.ts";
import { withDeadline, within } from "../../core/deadline.ts";
import type { JsonObject } from "../../core/request.ts";
import type { ByteAccount } from "../../limits/byte-budget.ts";
import { type AnswerAccount, type Sized, sized } from "../answer-account.ts";
import { IMPLEMENTATION, jsonSchemaValidator } from "../implementation.ts";
import { toolError } from "../notices.ts";
import { guardedFetch } from "./guarded-fetch.ts";
import { Pending } from "./pending.ts";
import { Redactor } from "./redactor.ts";
import { ServerFailure } from "./server-failure.ts";
import { type ToolList, toolListOf, toolPageSchema } from "./tool-page.ts";

/** For the handshake and the whole list of tools. Some clients wait only ten seconds for ours. */
const LIST_TIMEOUT_MS = 7000;
const FAREWELL_MS = 1000;
const MAX_TOOLS = 2048;
const MAX_PAGES = 64;

export interface CallOptions {
  readonly signal: Signal;
  readonly onProgress: ((progress: Progress) => void) | undefined;
  /** Is charged for the answer as it arrives. */
  readonly account: AnswerAccount;
}

/** One MCP session with a server, under one credential. All that comes out of it is redacted. */
export class Connection {
  /** A request has failed in a way that may have ended the server's session. */
  isBroken = false;
  readonly #server: McpServer;
  readonly #client = new Client(IMPLEMENTATION, { jsonSchemaValidator });
  readonly #transport: StreamableHTTPClientTransport;
  readonly #redactor: Redactor;
  readonly #work = new Pending();
  #handshake: Promise<void> | undefined;
  #listing: { readonly atMs: number; readonly tools: Promise<ToolList> } | undefined;
  /** The calls in progress. The SDK gives each its id as it is sent. */
  readonly #calls = new Map<unknown, { readonly account: ByteAccount; id?: RequestId }>();

  constructor(server: McpServer, headers: Record<string, string>, agent: Dispatcher) {
    this.#server = server;
    this.#redactor = new Redactor(Object.values(headers));
    const fetch = guardedFetch({
      agent,
      maxBytes: server.maxResultBytes,
      accountOf: (id) => [...this.#calls.values()].find((call) => call.id === id)?.account,
      onBrokenAnswer: (id, data) => {
        const error = { code: ErrorCode.ConnectionClosed, message: "", data };
        this.#transport.onmessage?.({ jsonrpc: "2.0", id, error });
      },
    });
    this.#transport = new StreamableHTTPClientTransport(new URL(server.url), {
      requestInit: { headers: { ...server.plainHeaders, ...headers } },
      fetch(url, init) {
        if (init?.signal) setMaxListeners(0, init.signal);
        return fetch(url, init);
      },
    });
    const send = this.#transport.send.bind(this.#transport);
    this.#transport.send = (message, options) => {
      if (isJSONRPCRequest(message)) {
        const call = this.#calls.get(message.params?.arguments);
        if (call) call.id = message.id;
      }
      return send(message, options);
    };
    this.#client.setNotificationHandler(ToolListChangedNotificationSchema, () => {
      this.#listing = undefined;
    });
  }

  /** The very same object for as long as one listing is used. */
  tools(maxAgeMs: number): Promise<ToolList> {
    const nowMs = performance.now();
    if (this.#listing === undefined || nowMs - this.#listing.atMs >= maxAgeMs) {
      this.#listing = { atMs: nowMs, tools: this.#track(within(LIST_TIMEOUT_MS, this.#list())) };
    }
    return this.#listing.tools;
  }

  /** Sends the call once. An error that the server reports comes back as a result. */
  call(
    name: string,
    args: JsonObject,
    { signal, onProgress, account }: CallOptions,
  ): Promise<Sized<CallToolResult>> {
    const { timeoutMs } = this.#server;
    const send = async (deadline: AbortSignal): Promise<Sized<CallToolResult>> => {
      const request = { method: "tools/call", params: { name, arguments: { ...args } } };
      this.#calls.set(request.params.arguments, { account });
      const onprogress =
        onProgress && ((update: Progress) => onProgress(this.#redactor.clean(update)));
      try {
        const options = { signal: deadline, timeout: MAX_INT32, onprogress };
        const { content, structuredContent, isError } = await this.#client.request(
          request,
          CallToolResultSchema,
          options,
        );
        await account.awaitTurn(signal);
        return this.#redactor.cleanSized({ content, structuredContent, isError });
      } catch (error) {
        if (deadline.aborted) {
          const reason = signal.aborted ? "it was cancelled" : `no answer came in ${timeoutMs} ms`;
          throw new ServerFailure("unknown", reason);
        }
        if (!isServersOwn(error)) throw error;
        return sized(toolError(this.#redactor.clean(error.message)));
      } finally {
        this.#calls.delete(request.params.arguments);
      }
    };
    return this.#track(withDeadline(signal, timeoutMs, send));
  }

  keepOpenFor(use: Promise<void>): void {
    this.#work.add(use);
  }

  /** Lets what is in progress finish. */
  async close(): Promise<void> {
    await this.#work.settled();
    await within(FAREWELL_MS, this.#transport.terminateSession()).catch(() => {});
    await this.#client.close();
  }

  async #list(): Promise<ToolList> {
    const options = { timeout: LIST_TIMEOUT_MS };
    this.#handshake ??= this.#client.connect(this.#transport, options);
    await this.#handshake;

    const tools: unknown[] = [];
    let cursor: string | undefined;
    for (let count = 0; count < MAX_PAGES && tools.length <= MAX_TOOLS; count++) {
      const request = { method: "tools/list", params: { cursor } };
      const page = await this.#client.request(request, toolPageSchema, options);
      tools.push(...page.tools.slice(0, MAX_TOOLS + 1));
      cursor = page.nextCursor;
      if (!cursor && tools.length <= MAX_TOOLS) return this.#redactor.clean(toolListOf(tools));
    }
    throw new ServerFailure("failed", `it lists over ${MAX_TOOLS} tools, or ${MAX_PAGES} pages`);
  }

  async #track<Result>(work: Promise<Result>): Promise<Result> {
    try {
      return await this.#work.add(work);
    } catch (error) {
      const cause = error instanceof McpError ? error.data : error;
      // The SDK's own messages quote the server.
      const failure =
        cause instanceof ServerFailure
          ? cause
          : new ServerFailure("unknown", "it gave no valid MCP answer in time");
      this.isBroken ||= failure.outcome === "failed" || failure !== cause;
      this.#listing = undefined;
      throw failure;
    }
  }
}

function isServersOwn(error: unknown): error is McpError {
  return error instanceof McpError && !(error.data instanceof ServerFailure);
}

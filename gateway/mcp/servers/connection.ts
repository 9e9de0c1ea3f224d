import { setMaxListeners } from "node:events";
import {
  type CallToolResult,
  Client,
  isJSONRPCRequest,
  type Progress,
  ProtocolError,
  ProtocolErrorCode,
  type RequestId,
  SdkError,
  SdkErrorCode,
  StreamableHTTPClientTransport,
  type Tool,
} from "@modelcontextprotocol/client";
import type { Dispatcher } from "undici";
import type { McpServer } from "../../../proto/config/mcp.ts";
import { MAX_INT32 } from "../../../proto/worker/settings.ts";
import type { Signal } from "../../core/cancellation.ts";
import { withDeadline, within } from "../../core/deadline.ts";
import type { JsonObject } from "../../core/request.ts";
import type { ByteAccount } from "../../limits/byte-budget.ts";
import { type AnswerAccount, type Sized, sized } from "../answer-account.ts";
import { IMPLEMENTATION } from "../implementation.ts";
import { toolError } from "../notices.ts";
import { STATELESS_REVISION } from "../revisions.ts";
import { guardedFetch } from "./guarded-fetch.ts";
import { Pending } from "./pending.ts";
import { Redactor } from "./redactor.ts";
import { ServerFailure } from "./server-failure.ts";
import { setToolsAside, type ToolList, toolListOf, toolPageSchema } from "./tool-page.ts";

/** For the handshake and the whole list of tools. Some clients wait only ten seconds for ours. */
const LIST_TIMEOUT_MS = 7000;
const FAREWELL_MS = 1000;
const MAX_TOOLS = 2048;
const MAX_PAGES = 64;
/** The SDK ties each stateless call to its connection by AbortSignal.any(), which leaks on Node 20. */
const MAX_STATELESS_CALLS = 10_000;
/** How a server that speaks only the stateless revision may refuse the handshake. */
const REFUSED_HANDSHAKE = /status (400|404)$/;

export interface CallOptions {
  readonly signal: Signal;
  readonly onProgress: ((progress: Progress) => void) | undefined;
  /** Is charged for the answer as it arrives. */
  readonly account: AnswerAccount;
}

/** One MCP client of a server, under one credential. All that comes out of it is redacted. */
export class Connection {
  /** It should be replaced, as when a request has failed in a way that may have ended its session. */
  isBroken = false;
  readonly #server: McpServer;
  readonly #newTransport: () => StreamableHTTPClientTransport;
  #client = this.#newClient("legacy");
  #transport: StreamableHTTPClientTransport;
  #statelessCallCount = 0;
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
        const error = { code: ProtocolErrorCode.InternalError, message: "", data };
        this.#transport.onmessage?.({ jsonrpc: "2.0", id, error });
      },
    });
    this.#newTransport = (): StreamableHTTPClientTransport => {
      const transport = new StreamableHTTPClientTransport(new URL(server.url), {
        requestInit: { headers: { ...server.plainHeaders, ...headers } },
        fetch(url, init) {
          if (init?.signal) setMaxListeners(0, init.signal);
          return fetch(url, init);
        },
      });
      transport.onmessage = setToolsAside;
      const send = transport.send.bind(transport);
      transport.send = (message, options) => {
        if (isJSONRPCRequest(message)) {
          const call = this.#calls.get(message.params?.arguments);
          if (call) call.id = message.id;
        }
        return send(message, options);
      };
      return transport;
    };
    this.#transport = this.#newTransport();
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
    { name, inputSchema }: Tool,
    args: JsonObject,
    { signal, onProgress, account }: CallOptions,
  ): Promise<Sized<CallToolResult>> {
    const { timeoutMs } = this.#server;
    if (this.#client.getProtocolEra() === "modern") {
      this.isBroken ||= ++this.#statelessCallCount >= MAX_STATELESS_CALLS;
    }
    // Given the definition, the SDK mirrors the checked arguments in headers, and never tries again.
    const toolDefinition = { name, inputSchema };
    const send = async (deadline: AbortSignal): Promise<Sized<CallToolResult>> => {
      const params = { name, arguments: { ...args } };
      this.#calls.set(params.arguments, { account });
      const onprogress =
        onProgress && ((update: Progress) => onProgress(this.#redactor.clean(update)));
      try {
        const options = { signal: deadline, timeout: MAX_INT32, onprogress, toolDefinition };
        const { content, structuredContent, isError } = await this.#client.callTool(
          params,
          options,
        );
        await account.awaitTurn(signal);
        return this.#redactor.cleanSized({ content, structuredContent, isError });
      } catch (error) {
        if (deadline.aborted) {
          const reason = signal.aborted ? "it was cancelled" : `no answer came in ${timeoutMs} ms`;
          throw new ServerFailure("unknown", reason);
        }
        if (error instanceof SdkError && error.code === SdkErrorCode.UnsupportedResultType) {
          throw new ServerFailure(
            "unknown",
            "it asked for input or a task, which is not passed on",
          );
        }
        if (!isServersOwn(error)) throw error;
        return sized(toolError(this.#redactor.clean(error.message)));
      } finally {
        this.#calls.delete(params.arguments);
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
    // A client that is still negotiating does not hold its transport yet.
    await this.#transport.close();
  }

  #newClient(mode: "legacy" | { pin: string }): Client {
    const client = new Client(IMPLEMENTATION, {
      versionNegotiation: { mode },
      // To fulfil a request for input, the SDK would send the call again.
      inputRequired: { autoFulfill: false },
    });
    client.setNotificationHandler("notifications/tools/list_changed", () => {
      this.#listing = undefined;
    });
    return client;
  }

  /** The handshake goes first, since a server of both revisions may define a pinned tool differently in each. */
  async #connect(options: { timeout: number }): Promise<void> {
    try {
      return await this.#client.connect(this.#transport, options);
    } catch (error) {
      const isRefused = error instanceof ServerFailure && REFUSED_HANDSHAKE.test(error.message);
      if (!isRefused && !isServersOwn(error)) throw error;
    }
    this.#client = this.#newClient({ pin: STATELESS_REVISION });
    this.#transport = this.#newTransport();
    await this.#client.connect(this.#transport, options);
    if (!this.#client.getServerCapabilities()?.tools?.listChanged) return;
    // Without it, a change is still found once the list is older than `listTtlMs`.
    this.#client.listen({ toolsListChanged: true }, options).catch(() => {});
  }

  async #list(): Promise<ToolList> {
    const options = { timeout: LIST_TIMEOUT_MS };
    this.#handshake ??= this.#connect(options);
    await this.#handshake;

    const tools: unknown[] = [];
    let cursor: string | undefined;
    for (let count = 0; count < MAX_PAGES && tools.length <= MAX_TOOLS; count++) {
      const request = { method: "tools/list", params: { cursor } };
      const page = await this.#client.request(request, toolPageSchema, options);
      tools.push(...page.uncheckedTools.slice(0, MAX_TOOLS + 1));
      cursor = page.nextCursor;
      if (!cursor && tools.length <= MAX_TOOLS) return this.#redactor.clean(toolListOf(tools));
    }
    throw new ServerFailure("failed", `it lists over ${MAX_TOOLS} tools, or ${MAX_PAGES} pages`);
  }

  async #track<Result>(work: Promise<Result>): Promise<Result> {
    try {
      return await this.#work.add(work);
    } catch (error) {
      const cause = causeOf(error);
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

function causeOf(error: unknown): unknown {
  if (error instanceof ProtocolError) return error.data;
  return error instanceof SdkError ? error.cause : error;
}

function isServersOwn(error: unknown): error is ProtocolError {
  return error instanceof ProtocolError && !(error.data instanceof ServerFailure);
}

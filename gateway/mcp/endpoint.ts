import { Server } from "@modelcontextprotocol/sdk/server/index.js";
import { WebStandardStreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/webStandardStreamableHttp.js";
import {
  CallToolRequestSchema,
  type CallToolResult,
  CancelledNotificationSchema,
  ErrorCode,
  ListToolsRequestSchema,
  type Progress,
} from "@modelcontextprotocol/sdk/types.js";
import { isLoopback } from "../../proto/config/issuers.ts";
import { GatewayError, hungUp } from "../core/errors.ts";
import type { RequestHeaders } from "../core/headers.ts";
import { asGatewayError } from "../core/log.ts";
import { parseStrictly } from "../core/strict-json.ts";
import type { Caller } from "../identity/caller.ts";
import type { Exchange } from "../pipeline/context.ts";
import type { Endpoint } from "../pipeline/lifecycle.ts";
import { type DispatchRecord, noteIn } from "../telemetry/request-record.ts";
import { AnswerAccount } from "./answer-account.ts";
import { ClientSession, CONNECTION_HEADER } from "./client-session.ts";
import { dispatch } from "./dispatch.ts";
import { IMPLEMENTATION, jsonSchemaValidator } from "./implementation.ts";
import { type BrokerParts, MCP_PATH } from "./parts.ts";
import { listTools } from "./tool-list.ts";

const SDK_HEADERS = ["accept", "content-type", "mcp-protocol-version"];

/** `POST /mcp`. Each request gets an SDK server of its own, so any gateway can take any request. */
export class McpEndpoint implements Endpoint<Caller> {
  readonly method = "POST";
  readonly path = MCP_PATH;
  readonly isLimited = true;
  readonly #parts: BrokerParts;
  /** How to cancel each call in progress, by its caller, connection and id. */
  readonly #cancellers = new Map<string, () => void>();

  constructor(parts: BrokerParts) {
    this.#parts = parts;
  }

  authenticate(headers: RequestHeaders): Promise<Caller> {
    const { config, keyring } = this.#parts.latest;
    const origin = headers.origin?.toString();
    if (origin !== undefined && !isLoopback(origin) && !config.cors?.origins.includes(origin)) {
      throw new GatewayError("origin_refused", "Pages of this origin may not use /mcp.");
    }
    return keyring.authenticate(headers);
  }

  errorBody({ code, rule, message }: GatewayError): object {
    const number = code === "invalid_json" ? ErrorCode.ParseError : ErrorCode.InvalidRequest;
    return { jsonrpc: "2.0", id: null, error: { code: number, message, data: { code, rule } } };
  }

  readonly record: Endpoint["record"] = (finished) => {
    const { decisions, metrics } = this.#parts;
    if (finished.dispatch) metrics.countDispatch(finished.dispatch);
    if (finished.dispatch || finished.failure) decisions.request(finished);
  };

  async answer(exchange: Exchange): Promise<void> {
    const { caller, headers, reply } = exchange;
    const { body, text } = await exchange.readBody();
    const isCall = body.method === "tools/call";
    // What is checked is what is sent, so a number must not lose digits on the way.
    if (isCall && parseStrictly(text).fault !== undefined) {
      const problem = "The body repeats a key, or has a number too long to be passed on exactly.";
      throw new GatewayError("invalid_request", problem);
    }
    // The SDK would report this as an internal error.
    if (isCall && !CallToolRequestSchema.safeParse(body).success) {
      const error = {
        code: ErrorCode.InvalidParams,
        message: "Expected a name, and arguments in an object.",
      };
      return reply.send(200, JSON.stringify({ jsonrpc: "2.0", id: body.id ?? null, error }));
    }
    const isOpening = body.method === "initialize";
    const session = new ClientSession(caller, headers, body, this.#parts);
    if (isOpening) await session.label(undefined);

    const calls: Promise<unknown>[] = [];
    const server = this.#serverFor(exchange, session, (result) => calls.push(result));
    // A stream has keep-alives, which a long call needs to get past proxies.
    const transport = new WebStandardStreamableHTTPServerTransport({ enableJsonResponse: !isCall });
    await server.connect(transport);
    try {
      const sent = SDK_HEADERS.filter((name) => headers[name] !== undefined).map(
        (name): [string, string] => [name, String(headers[name])],
      );
      const request = new Request(`http://gateway${MCP_PATH}`, { method: "POST", headers: sent });
      const response = await transport.handleRequest(request, { parsedBody: body });
      await relay(response, exchange, isOpening ? session.connectionId : undefined);
    } finally {
      await Promise.all(calls);
      await server.close();
    }
  }

  #serverFor(
    exchange: Exchange,
    session: ClientSession,
    onCall: (result: Promise<CallToolResult>) => void,
  ): Server {
    const { caller, headers, signal, permit } = exchange;
    const parts = this.#parts;
    const keyOf = (id: unknown): string => JSON.stringify([caller.keyId, session.connectionId, id]);
    const server = new Server(IMPLEMENTATION, { capabilities: { tools: {} }, jsonSchemaValidator });

    server.setRequestHandler(ListToolsRequestSchema, () =>
      listTools({ caller, headers, signal }, parts).then(
        (tools) => ({ tools }),
        (error) => Promise.reject(asGatewayError(error, parts.log)),
      ),
    );
    server.setNotificationHandler(CancelledNotificationSchema, ({ params }) =>
      this.#cancellers.get(keyOf(params.requestId))?.(),
    );
    server.setRequestHandler(CallToolRequestSchema, ({ params }, extra) => {
      const { name, arguments: args = {}, _meta: { progressToken } = {} } = params;
      const onProgress = ({ progress, total, message }: Progress): void => {
        const update = { progressToken: progressToken ?? "", progress, total, message };
        extra
          .sendNotification({ method: "notifications/progress", params: update })
          .catch(() => {});
      };
      const key = keyOf(extra.requestId);
      this.#cancellers.set(key, () => {
        signal.abort(hungUp());
        void server.close();
      });
      permit.onRelease(() => this.#cancellers.delete(key));

      const record: DispatchRecord = { sessionFrom: session.name.from };
      exchange.note({ dispatch: record });
      const result = dispatch(
        { name, args, caller, headers, session, note: noteIn(record), signal },
        {
          permit,
          signal,
          account: new AnswerAccount(permit),
          onProgress: progressToken === undefined ? undefined : onProgress,
        },
        parts,
      );
      onCall(result);
      return result;
    });
    return server;
  }
}

async function relay(
  response: Response,
  { reply, permit }: Exchange,
  connectionId?: string,
): Promise<void> {
  if (response.body === null || response.headers.get("content-type") !== "text/event-stream") {
    const headers = connectionId === undefined ? undefined : { [CONNECTION_HEADER]: connectionId };
    const text = await response.text();
    permit.add(text.length);
    reply.send(response.status, text, headers);
    return;
  }
  // The SDK writes whole events, so no character is split.
  for await (const event of response.body) await reply.stream(Buffer.from(event).toString());
  if (!reply.hasStarted) await reply.stream("");
  reply.end();
}

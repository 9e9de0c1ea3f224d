import {
  type CallToolResult,
  createMcpHandler,
  isLegacyRequest,
  type Progress,
  ProtocolErrorCode,
  Server,
  WebStandardStreamableHTTPServerTransport,
} from "@modelcontextprotocol/server";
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
import { IMPLEMENTATION } from "./implementation.ts";
import { type BrokerParts, MCP_PATH } from "./parts.ts";
import { checkSessionNamed, offeredAs } from "./revisions.ts";
import { withChallenge } from "./sign-in.ts";
import { listTools } from "./tool-list.ts";

const SDK_HEADERS = ["accept", "content-type", "mcp-protocol-version", "mcp-method", "mcp-name"];
/** A list is one caller's, and a reload or a server's change can end it at any time. */
const LIST_HINTS = { cacheScope: "private", ttlMs: 0 } as const;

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

  async authenticate(headers: RequestHeaders): Promise<Caller> {
    const { config, keyring } = this.#parts.latest;
    const origin = headers.origin?.toString();
    if (origin !== undefined && !isLoopback(origin) && !config.cors?.origins.includes(origin)) {
      throw new GatewayError("origin_refused", "Pages of this origin may not use /mcp.");
    }
    try {
      return await keyring.authenticate(headers);
    } catch (error) {
      throw withChallenge(error, config);
    }
  }

  errorBody({ code, rule, message }: GatewayError): object {
    const { ParseError, InvalidRequest } = ProtocolErrorCode;
    const number = code === "invalid_json" ? ParseError : InvalidRequest;
    return { jsonrpc: "2.0", id: null, error: { code: number, message, data: { code, rule } } };
  }

  readonly record: Endpoint["record"] = (finished) => {
    const { decisions, metrics } = this.#parts;
    if (finished.dispatch) metrics.countDispatch(finished.dispatch);
    if (finished.dispatch || finished.failure) decisions.request(finished);
  };

  async answer(exchange: Exchange): Promise<void> {
    const { caller, headers } = exchange;
    const { body, text } = await exchange.readBody();
    const isCall = body.method === "tools/call";
    // What is checked is what is sent, so a number must not lose digits on the way.
    if (isCall && parseStrictly(text).fault !== undefined) {
      const problem = "The body repeats a key, or has a number too long to be passed on exactly.";
      throw new GatewayError("invalid_request", problem);
    }
    const sent = SDK_HEADERS.filter((name) => headers[name] !== undefined).map(
      (name): [string, string] => [name, String(headers[name])],
    );
    const request = new Request(`http://gateway${MCP_PATH}`, { method: "POST", headers: sent });
    const isStateless = !(await isLegacyRequest(request, body));
    if (isStateless) checkSessionNamed(exchange);
    const session = new ClientSession(caller, headers, body, this.#parts, isStateless);
    if (session.isOpening) await session.label(undefined);

    const calls: Promise<unknown>[] = [];
    const server = this.#serverFor(exchange, session, isStateless, (result) => calls.push(result));
    try {
      // A stream has keep-alives, which a long call needs to get past proxies.
      const handle = isStateless ? handleStateless : handleEarlier;
      const response = await handle(server, request, body, isCall);
      await relay(response, exchange, session.isOpening ? session.connectionId : undefined);
    } finally {
      await Promise.all(calls);
      await server.close();
    }
  }

  #serverFor(
    exchange: Exchange,
    session: ClientSession,
    isStateless: boolean,
    onCall: (result: Promise<CallToolResult>) => void,
  ): Server {
    const { caller, headers, signal, permit } = exchange;
    const parts = this.#parts;
    const keyOf = (id: unknown): string => JSON.stringify([caller.keyId, session.connectionId, id]);
    const cacheHints = { "tools/list": LIST_HINTS };
    const server = new Server(IMPLEMENTATION, { capabilities: { tools: {} }, cacheHints });

    server.setRequestHandler("tools/list", () =>
      listTools({ caller, headers, signal }, parts).then(
        (tools) => ({ tools: tools.map((tool) => offeredAs(tool, isStateless)) }),
        (error) => Promise.reject(asGatewayError(error, parts.log)),
      ),
    );
    // With no connection, two clients of a key use the same ids. Each cancels by hanging up.
    if (!isStateless) {
      server.setNotificationHandler("notifications/cancelled", ({ params }) =>
        this.#cancellers.get(keyOf(params.requestId))?.(),
      );
    }
    server.setRequestHandler("tools/call", async ({ params }, { mcpReq }) => {
      const { name, arguments: args = {}, _meta: { progressToken } = {} } = params;
      const onProgress = ({ progress, total, message }: Progress): void => {
        const update = { progressToken: progressToken ?? "", progress, total, message };
        mcpReq.notify({ method: "notifications/progress", params: update }).catch(() => {});
      };
      if (!isStateless) {
        const key = keyOf(mcpReq.id);
        this.#cancellers.set(key, () => {
          signal.abort(hungUp());
          void server.close();
        });
        permit.onRelease(() => this.#cancellers.delete(key));
      }

      const record: DispatchRecord = { sessionFrom: session.name.from };
      exchange.note({ dispatch: record });
      const result = dispatch(
        { name, args, meta: params._meta, caller, headers, session, note: noteIn(record), signal },
        {
          permit,
          signal,
          account: new AnswerAccount(permit),
          onProgress: progressToken === undefined ? undefined : onProgress,
        },
        parts,
      );
      onCall(result);
      return server.projectCallToolResult(await result, undefined);
    });
    return server;
  }
}

/** The SDK refuses a request whose headers name another revision, method or tool than its body. */
function handleStateless(
  server: Server,
  request: Request,
  parsedBody: unknown,
  isStreamed: boolean,
): Promise<Response> {
  const responseMode = isStreamed ? "sse" : "auto";
  // The gateway announces nothing, so a subscription would only hold one of its caller's places.
  const options = { legacy: "reject", responseMode, maxSubscriptions: 0 } as const;
  return createMcpHandler(() => server, options).fetch(request, { parsedBody });
}

async function handleEarlier(
  server: Server,
  request: Request,
  parsedBody: unknown,
  isStreamed: boolean,
): Promise<Response> {
  const transport = new WebStandardStreamableHTTPServerTransport({
    enableJsonResponse: !isStreamed,
  });
  await server.connect(transport);
  return transport.handleRequest(request, { parsedBody });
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

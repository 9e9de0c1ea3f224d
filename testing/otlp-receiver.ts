import { buffer } from "node:stream/consumers";
import protobuf from "protobufjs";
import { serveHttp } from "./http-server.ts";

/** The parts of OTLP's trace messages that tests read. */
const REQUEST = protobuf
  .parse(`syntax = "proto3";
    message Request { repeated ResourceSpans resources = 1; }
    message ResourceSpans { Resource resource = 1; repeated ScopeSpans scopes = 2; }
    message Resource { repeated Pair attributes = 1; }
    message ScopeSpans { repeated Span spans = 2; }
    message Span { bytes traceId = 1; bytes id = 2; bytes parentId = 4; string name = 5; int32 kind = 6; repeated Pair attributes = 9; Status status = 15; }
    message Status { int32 code = 3; }
    message Pair { string key = 1; Value value = 2; }
    message Value { oneof kind { string text = 1; int64 count = 3; } }`)
  .root.lookupType("Request");

const attributesOf = ({ attributes }) =>
  Object.fromEntries(
    attributes.map(({ key, value }) => [
      key,
      value.kind === "count" ? Number(value.count) : value.text,
    ]),
  );

/** Takes OTLP over HTTP on loopback, until the test ends. */
export async function startOtlpReceiver() {
  const spans = [];
  const bodies = [];
  const headers = [];
  const server = await serveHttp(async (request, response) => {
    const body = await buffer(request);
    if (request.url !== "/v1/traces") return response.writeHead(404).end();
    bodies.push(body);
    headers.push(request.headers);
    if (request.headers["content-type"] === "application/json") return response.end("{}");
    for (const { resource, scopes } of REQUEST.decode(body).resources) {
      for (const span of scopes.flatMap((scope) => scope.spans)) {
        const [traceId, id, parentId] = [span.traceId, span.id, span.parentId].map((bytes) =>
          Buffer.from(bytes).toString("hex"),
        );
        const service = attributesOf(resource)["service.name"];
        spans.push({
          service,
          resource: attributesOf(resource),
          kind: ["", "internal", "server", "client"][span.kind],
          isError: span.status?.code === 2,
          traceId,
          id,
          parentId,
          name: span.name,
          attributes: attributesOf(span),
        });
      }
    }
    response.writeHead(200, { "content-type": "application/x-protobuf" }).end();
  });
  return { ...server, spans, bodies, headers };
}

// A double for llm-d's sidecar, which no registry has as a program. It moves no blocks.
import { buffer } from "node:stream/consumers";
import { PREFILLER_HEADER } from "../../gateway/engines/http/wire/client/client.ts";
import { serveHttp } from "../http-server.ts";

export function startFakeSidecar(decoderUrl) {
  return serveHttp(async (request, response) => {
    if (request.url === "/health") return response.end();
    const { method, url } = request;
    const rank = request.headers["x-data-parallel-rank"];
    const headers = rank === undefined ? {} : { "x-data-parallel-rank": rank };
    const hangUp = new AbortController();
    response.on("close", () => hangUp.abort());
    async function forward(origin, body) {
      const reply = await fetch(origin + url, { method, headers, body, signal: hangUp.signal });
      return { status: reply.status, text: await reply.text() };
    }

    async function split(prefiller, body) {
      const bodyWith = (kv_transfer_params) => JSON.stringify({ ...body, kv_transfer_params });
      const prefilled = await forward(`http://${prefiller}`, bodyWith({ do_remote_decode: true }));
      if (prefilled.status !== 200) return prefilled;
      const { status, text } = await forward(decoderUrl, bodyWith({ do_remote_prefill: true }));
      const count = /"cached_tokens":\d+/;
      return { status, text: text.replace(count, count.exec(prefilled.text)?.[0]) };
    }

    try {
      const body = method === "POST" ? await buffer(request) : undefined;
      const prefiller = request.headers[PREFILLER_HEADER];
      const reply = prefiller ? split(prefiller, JSON.parse(body)) : forward(decoderUrl, body);
      const { status, text } = await reply;
      response.writeHead(status).end(text);
    } catch {
      response.writeHead(502).end();
    }
  });
}

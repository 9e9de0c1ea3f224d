// A double for llm-d's endpoint picker, which our registries do not have. Like the real one, it ignores
// a subset's ports, and prefers the pod that has seen most of a prompt.
import { Server, ServerCredentials } from "@grpc/grpc-js";
import { onTestFinished } from "vitest";
import { PROCESS_PATH, REQUESTS, RESPONSES } from "../../proto/picker/ext-proc.ts";

const AFFINITY_THRESHOLD = 0.8;

const hostOf = (endpoint) => endpoint.slice(0, endpoint.lastIndexOf(":"));

export function naming(endpoint, prefiller) {
  const setHeaders = Object.entries({
    "x-gateway-destination-endpoint": endpoint,
    "x-llm-d-prefiller-host-port": prefiller,
  }).flatMap(([key, text]) => (text ? [{ header: { key, rawValue: Buffer.from(text) } }] : []));
  return { requestHeaders: { response: { headerMutation: { setHeaders } } } };
}

export const refusing = (code) => ({ immediateResponse: { status: { code } } });

/** `answer` can be replaced while it runs. It may return a promise, or undefined for silence. */
export async function startFakePicker(endpoints, { port = 0, credentials } = {}) {
  const seen = [];
  const chunks = [];
  let turn = 0;
  const picker = {
    /** Each has `headers`, `subset`, `body`, and the `reports` that followed the answer. */
    exchanges: [],
    receivedText: () => Buffer.concat(chunks).toString("latin1"),
    answer({ subset, body: { prompt } }) {
      const allowed = endpoints.filter((each) => subset.map(hostOf).includes(hostOf(each)));
      if (allowed.length === 0) return refusing(503);
      const opening = prompt.slice(0, Math.ceil(prompt.length * AFFINITY_THRESHOLD));
      const match = seen.find(
        (each) => allowed.includes(each.endpoint) && each.prompt.startsWith(opening),
      );
      // The golden ratio spreads the rest evenly, and in no short cycle.
      const endpoint =
        match?.endpoint ?? allowed[Math.floor(((turn++ * 0.618) % 1) * allowed.length)];
      seen.push({ endpoint, prompt });
      return naming(endpoint);
    },
  };

  function process(stream) {
    const exchange = { reports: [] };
    stream.on("end", () => stream.end());
    stream.on("cancelled", () => {
      if (exchange.reports.at(-1)?.kind !== "end") report("cancelled");
    });
    const report = (kind) => exchange.reports.push({ kind, atMs: performance.now() });
    stream.on("data", async ({ requestHeaders, requestBody, responseBody, metadataContext }) => {
      if (responseBody) report(responseBody.endOfStream ? "end" : "first");
      if (requestHeaders) {
        const { headers } = requestHeaders.headers;
        exchange.headers = Object.fromEntries(headers.map((h) => [h.key, String(h.rawValue)]));
      }
      if (!requestBody) return;
      const { fields } = metadataContext.filterMetadata["envoy.lb.subset_hint"];
      const { values } = fields["x-gateway-destination-endpoint-subset"].listValue;
      exchange.subset = values.map(({ stringValue }) => stringValue);
      exchange.body = JSON.parse(requestBody.body);
      picker.exchanges.push(exchange);
      const answer = await picker.answer(exchange);
      if (answer) stream.write(answer);
    });
  }

  const server = new Server();
  function decode(bytes) {
    chunks.push(bytes);
    return REQUESTS.decode(bytes);
  }
  server.register(PROCESS_PATH, process, RESPONSES.encode, decode, "bidi");
  picker.port = await new Promise((resolve, reject) =>
    server.bindAsync(
      `127.0.0.1:${port}`,
      credentials ?? ServerCredentials.createInsecure(),
      (error, bound) => (error ? reject(error) : resolve(bound)),
    ),
  );
  picker.url = `grpc://127.0.0.1:${picker.port}`;
  picker.stop = () => server.forceShutdown();
  onTestFinished(picker.stop);
  return picker;
}

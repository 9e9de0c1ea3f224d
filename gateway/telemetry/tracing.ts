// Loaded only where tracing is asked for.
import {
  type Attributes,
  defaultTextMapGetter,
  defaultTextMapSetter,
  ROOT_CONTEXT,
  type Span,
  SpanKind,
  SpanStatusCode,
  type Tracer,
  trace,
} from "@opentelemetry/api";
import {
  getNumberFromEnv,
  setGlobalErrorHandler,
  W3CTraceContextPropagator,
} from "@opentelemetry/core";
import {
  defaultResource,
  detectResources,
  envDetector,
  type Resource,
  resourceFromAttributes,
} from "@opentelemetry/resources";
import {
  BasicTracerProvider,
  BatchSpanProcessor,
  ParentBasedSampler,
  type SpanExporter,
  TraceIdRatioBasedSampler,
} from "@opentelemetry/sdk-trace-base";
import type { TracingSettings } from "../../proto/config/schema.ts";
import { messageOf, systemCodeOf } from "../../proto/input/input-error.ts";
import type { RequestHeaders } from "../core/headers.ts";
import type { Logger } from "../core/log.ts";
import type { InferenceRequest } from "../core/request.ts";
import type { RequestRecord, RequestSpan } from "./request-record.ts";
import { spanExporterFor } from "./span-exporter.ts";

const EXPORT_INTERVAL_MS = 1000;
const WARNING_INTERVAL_MS = 60_000;
const PROPAGATOR = new W3CTraceContextPropagator();

interface Route {
  readonly method: string;
  /** A pattern of Hono's. */
  readonly path: string;
}

/** Sends spans to an OTLP receiver. No attribute holds text that a caller or a model wrote. */
export class Tracing {
  readonly #provider: BasicTracerProvider;
  readonly #tracer: Tracer;
  readonly #scheme: string;

  /** The config prevails over OpenTelemetry's variables, except those that turn tracing off. */
  static async open(
    settings: TracingSettings,
    scheme: string,
    log: Logger,
  ): Promise<Tracing | undefined> {
    const exporter = await spanExporterFor(settings, log);
    return exporter && new Tracing(exporter, settings, scheme, log);
  }

  private constructor(
    exporter: SpanExporter,
    { sampleRatio, serviceName }: TracingSettings,
    scheme: string,
    log: Logger,
  ) {
    const scheduledDelayMillis = getNumberFromEnv("OTEL_BSP_SCHEDULE_DELAY") ?? EXPORT_INTERVAL_MS;
    this.#scheme = scheme;
    this.#provider = new BasicTracerProvider({
      resource: resourceOf(serviceName),
      spanProcessors: [new BatchSpanProcessor(exporter, { scheduledDelayMillis })],
      // Even an undefined sampler would replace the one that the environment names.
      ...(sampleRatio !== undefined && {
        sampler: new ParentBasedSampler({ root: new TraceIdRatioBasedSampler(sampleRatio) }),
      }),
    });
    this.#tracer = this.#provider.getTracer("kvfence");

    let quietUntilMs = 0;
    setGlobalErrorHandler((error) => {
      if (performance.now() < quietUntilMs) return;
      quietUntilMs = performance.now() + WARNING_INTERVAL_MS;
      log.warn({ reason: systemCodeOf(error) ?? messageOf(error) }, "spans are being lost");
    });
  }

  /** `tracestate` is a caller's free text, so it is left behind. */
  begin(
    record: RequestRecord,
    { method, path }: Route,
    { traceparent }: RequestHeaders,
  ): RequestSpan {
    const parent = PROPAGATOR.extract(ROOT_CONTEXT, { traceparent }, defaultTextMapGetter);
    const route = path.replace(/\{.*\}/, "");
    const attributes = {
      "http.request.method": method,
      "http.route": route,
      // The conventions require a path, and the real one may hold a name that the caller chose.
      "url.path": route,
      "url.scheme": this.#scheme,
      "kvfence.request.id": record.id,
    };
    const options = { kind: SpanKind.SERVER, attributes };
    const server = this.#tracer.startSpan(`${method} ${route}`, options, parent);
    return new RequestSpans(this.#tracer, record, server);
  }

  close(): Promise<void> {
    return this.#provider.shutdown().catch(() => {});
  }
}

function resourceOf(serviceName: string | undefined): Resource {
  return defaultResource()
    .merge(resourceFromAttributes({ "service.name": "kvfence" }))
    .merge(detectResources({ detectors: [envDetector] }))
    .merge(resourceFromAttributes({ "service.name": serviceName }));
}

/** A server span for the request, and under it a GenAI span for each model that is tried. */
class RequestSpans implements RequestSpan {
  readonly traceId: string;
  readonly #tracer: Tracer;
  readonly #record: RequestRecord;
  readonly #server: Span;
  #inference: Span | undefined;

  constructor(tracer: Tracer, record: RequestRecord, server: Span) {
    this.#tracer = tracer;
    this.#record = record;
    this.#server = server;
    this.traceId = this.#server.spanContext().traceId;
  }

  beginInference(request: InferenceRequest, engine: string): string | undefined {
    const operation =
      request.pooling?.task ?? (request.input.kind === "chat" ? "chat" : "text_completion");
    const attributes = {
      "gen_ai.operation.name": operation,
      "gen_ai.provider.name": engine,
      "gen_ai.request.model": request.model,
      "gen_ai.request.max_tokens": request.pooling ? undefined : request.maxOutputTokens,
      "gen_ai.request.temperature": request.sampling.temperature,
      "gen_ai.request.top_p": request.sampling.topP,
    };
    const parent = trace.setSpan(ROOT_CONTEXT, this.#server);
    this.#inference = this.#tracer.startSpan(
      `${operation} ${request.model}`,
      { kind: SpanKind.CLIENT, attributes },
      parent,
    );
    const headers: Record<string, string> = {};
    PROPAGATOR.inject(trace.setSpan(ROOT_CONTEXT, this.#inference), headers, defaultTextMapSetter);
    return headers.traceparent;
  }

  endInference(errorCode: string | undefined, replica: string | undefined): void {
    const span = this.#inference;
    this.#inference = undefined;
    // By the conventions, a call that its caller cancelled has not failed.
    const errorType = errorCode === "client_closed" ? undefined : errorCode;
    span?.setAttributes({ "kvfence.replica": replica, "error.type": errorType });
    if (errorType !== undefined) span?.setStatus({ code: SpanStatusCode.ERROR });
    span?.end();
  }

  end(status: number | undefined): void {
    const { failure, caller, fallbackFrom, replica } = this.#record;
    this.#inference?.setAttributes(replyAttributesOf(this.#record));
    this.endInference(failure?.code, replica);
    // A refusal is no error of the server's. A stream that breaks is one, whatever its status was.
    const isError = (failure?.status ?? status ?? 0) >= 500;
    this.#server.setAttributes({
      "http.response.status_code": status,
      "error.type": isError ? (failure?.code ?? String(status)) : undefined,
      "kvfence.outcome": failure?.code ?? "ok",
      "kvfence.tenant": caller?.identity.tenant,
      "kvfence.key": caller?.keyName,
      "kvfence.fallback_from": fallbackFrom,
    });
    if (isError) this.#server.setStatus({ code: SpanStatusCode.ERROR });
    this.#server.end();
  }
}

/** Callers often read their own traces, so these say no more than a bill does. */
function replyAttributesOf({ meter, job, sharing, finishReason }: RequestRecord): Attributes {
  const tokens = meter?.attempts ? meter.billedTokens : undefined;
  return {
    "gen_ai.usage.input_tokens": tokens?.prompt,
    "gen_ai.usage.cache_read.input_tokens": tokens?.cached,
    "gen_ai.usage.output_tokens": tokens?.output,
    "gen_ai.response.finish_reasons": finishReason && [finishReason],
    "kvfence.scope": job?.resolved.scope,
    "kvfence.public": sharing?.publicUse,
  };
}

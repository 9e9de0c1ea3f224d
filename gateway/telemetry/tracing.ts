// Loaded only where `tracing` is set.
import {
  type Attributes,
  type Context,
  defaultTextMapGetter,
  defaultTextMapSetter,
  ROOT_CONTEXT,
  type Span,
  SpanKind,
  SpanStatusCode,
  type Tracer,
  trace,
} from "@opentelemetry/api";
import { setGlobalErrorHandler, W3CTraceContextPropagator } from "@opentelemetry/core";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-proto";
import { defaultResource, resourceFromAttributes } from "@opentelemetry/resources";
import {
  BasicTracerProvider,
  BatchSpanProcessor,
  ParentBasedSampler,
  TraceIdRatioBasedSampler,
} from "@opentelemetry/sdk-trace-base";
import type { TracingSettings } from "../../proto/config/schema.ts";
import { messageOf, systemCodeOf } from "../../proto/input/input-error.ts";
import type { RequestHeaders } from "../core/headers.ts";
import type { Logger } from "../core/log.ts";
import type { InferenceRequest } from "../core/request.ts";
import type { RequestRecord, RequestSpan } from "./request-record.ts";

const EXPORT_TIMEOUT_MS = 5000;
const EXPORT_INTERVAL_MS = 1000;
const WARNING_INTERVAL_MS = 60_000;
const PROPAGATOR = new W3CTraceContextPropagator();

/** Sends spans to an OTLP receiver. No attribute holds text that a caller or a model wrote. */
export class Tracing {
  readonly #provider: BasicTracerProvider;
  readonly #tracer: Tracer;

  constructor({ endpoint, headers, sampleRatio, serviceName }: TracingSettings, log: Logger) {
    const url = endpoint.replace(/\/*(\/v1\/traces\/?)?$/, "/v1/traces");
    const exporter = new OTLPTraceExporter({ url, headers, timeoutMillis: EXPORT_TIMEOUT_MS });
    this.#provider = new BasicTracerProvider({
      resource: defaultResource().merge(resourceFromAttributes({ "service.name": serviceName })),
      sampler: new ParentBasedSampler({ root: new TraceIdRatioBasedSampler(sampleRatio) }),
      spanProcessors: [
        new BatchSpanProcessor(exporter, { scheduledDelayMillis: EXPORT_INTERVAL_MS }),
      ],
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
  begin(record: RequestRecord, { traceparent }: RequestHeaders): RequestSpan {
    const parent = PROPAGATOR.extract(ROOT_CONTEXT, { traceparent }, defaultTextMapGetter);
    return new RequestSpans(this.#tracer, record, parent);
  }

  close(): Promise<void> {
    return this.#provider.shutdown().catch(() => {});
  }
}

/** A server span for the request, and under it a GenAI span for each model that is tried. */
class RequestSpans implements RequestSpan {
  readonly traceId: string;
  readonly #tracer: Tracer;
  readonly #record: RequestRecord;
  readonly #server: Span;
  #inference: Span | undefined;

  constructor(tracer: Tracer, record: RequestRecord, parent: Context) {
    const attributes = {
      "http.request.method": "POST",
      "http.route": record.route,
      "kvfence.request.id": record.id,
    };
    this.#tracer = tracer;
    this.#record = record;
    this.#server = tracer.startSpan(
      `POST ${record.route}`,
      { kind: SpanKind.SERVER, attributes },
      parent,
    );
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
    span?.setAttributes({ "kvfence.replica": replica, "error.type": errorCode });
    if (errorCode !== undefined) span?.setStatus({ code: SpanStatusCode.ERROR });
    span?.end();
  }

  end(): void {
    const { failure, firstOutputMs, caller, fallbackFrom, replica } = this.#record;
    this.#inference?.setAttributes(replyAttributesOf(this.#record));
    this.endInference(failure?.code, replica);
    this.#server.setAttributes({
      "http.response.status_code": firstOutputMs === undefined ? (failure?.status ?? 200) : 200,
      "error.type": failure?.code,
      "kvfence.tenant": caller?.identity.tenant,
      "kvfence.key": caller?.keyName,
      "kvfence.fallback_from": fallbackFrom,
    });
    if (failure && failure.status >= 500) this.#server.setStatus({ code: SpanStatusCode.ERROR });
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

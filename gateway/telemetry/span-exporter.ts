import { getBooleanFromEnv, getNumberFromEnv, getStringFromEnv } from "@opentelemetry/core";
import type { SpanExporter } from "@opentelemetry/sdk-trace-base";
import type { TracingSettings } from "../../proto/config/schema.ts";
import type { Logger } from "../core/log.ts";

/** Half of the usual, so that a shutdown does not wait long for a receiver that is away. */
const EXPORT_TIMEOUT_MS = 5000;

const EXPORTER_PACKAGES = new Map([
  ["http/protobuf", "@opentelemetry/exporter-trace-otlp-proto"],
  ["http/json", "@opentelemetry/exporter-trace-otlp-http"],
  ["grpc", "@opentelemetry/exporter-trace-otlp-grpc"],
]);

/**
 * Undefined if the environment turns tracing off. Each exporter reads its own variables. Those are
 * often set for a whole cluster, so one that we cannot follow does not stop the gateway.
 */
export async function spanExporterFor(
  { endpoint, headers }: TracingSettings,
  log: Logger,
): Promise<SpanExporter | undefined> {
  const kinds = (getStringFromEnv("OTEL_TRACES_EXPORTER") ?? "otlp").toLowerCase().match(/\w+/g);
  if (getBooleanFromEnv("OTEL_SDK_DISABLED") || kinds?.includes("none")) return undefined;
  const protocol = (endpoint ? undefined : protocolFromEnv()) ?? "http/protobuf";
  const name = EXPORTER_PACKAGES.get(protocol);
  if (name === undefined || !kinds?.includes("otlp")) {
    const protocols = [...EXPORTER_PACKAGES.keys()].join(", ");
    log.warn(
      `tracing is off: OTEL_TRACES_EXPORTER must be otlp, and OTEL_EXPORTER_OTLP_PROTOCOL one of ${protocols}`,
    );
    return undefined;
  }
  const { OTLPTraceExporter } = await import(name);
  return new OTLPTraceExporter({
    url: endpoint?.replace(/\/*(\/v1\/traces\/?)?$/, "/v1/traces"),
    headers: protocol === "grpc" ? undefined : headers,
    timeoutMillis:
      getNumberFromEnv("OTEL_EXPORTER_OTLP_TRACES_TIMEOUT") ??
      getNumberFromEnv("OTEL_EXPORTER_OTLP_TIMEOUT") ??
      EXPORT_TIMEOUT_MS,
  });
}

function protocolFromEnv(): string | undefined {
  const protocol =
    getStringFromEnv("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") ??
    getStringFromEnv("OTEL_EXPORTER_OTLP_PROTOCOL");
  return protocol?.trim().toLowerCase();
}

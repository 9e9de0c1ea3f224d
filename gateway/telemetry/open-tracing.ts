import type { TracingSettings } from "../../proto/config/schema.ts";
import type { Logger } from "../core/log.ts";
import type { Tracing } from "./tracing.ts";

const SWITCHES = [
  "OTEL_TRACES_EXPORTER",
  "OTEL_EXPORTER_OTLP_ENDPOINT",
  "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
];

/** OpenTelemetry is loaded only if the config or one of its own variables asks for it. */
export async function openTracing(
  settings: TracingSettings | undefined,
  scheme: "http" | "https",
  log: Logger,
): Promise<Tracing | undefined> {
  if (settings === undefined && !SWITCHES.some((name) => process.env[name])) return undefined;
  const { Tracing } = await import("./tracing.ts");
  return Tracing.open(settings ?? { headers: {} }, scheme, log);
}

import { z } from "zod";
import { checked } from "../../proto/input/checked.ts";
import { InputError } from "../../proto/input/input-error.ts";
import { linesOf } from "../../proto/input/text-lines.ts";
import { TRACE_VERSION, type TraceRecord, traceRecordSchema } from "../../proto/trace.ts";

const mooncakeSchema = z.object({
  timestamp: z.number(),
  input_length: z.int().nonnegative(),
  output_length: z.int().nonnegative(),
  hash_ids: z.array(z.int().nonnegative()),
});

export type MooncakeRecord = z.output<typeof mooncakeSchema>;

export type Entry = { readonly line: number } & (
  | { readonly format: "mooncake"; readonly record: MooncakeRecord }
  | { readonly format: "kvfence"; readonly record: TraceRecord }
);

/** Streams a trace in either format. The first line decides which, and a bad line is named. */
export async function* entriesOf(
  path: string,
  onProgress?: (readBytes: number, sizeBytes: number) => void,
): AsyncGenerator<Entry> {
  let format: Entry["format"] | undefined;
  for await (const { text, number: line } of linesOf(path, onProgress)) {
    const at = `${path}:${line}`;
    const fields = objectIn(text, at);
    format ??= "hash_ids" in fields || !("version" in fields) ? "mooncake" : "kvfence";
    if (format === "kvfence" && Number(fields.version) > TRACE_VERSION)
      throw new InputError(`${at}: this trace is from a newer kvfence`);
    yield format === "mooncake"
      ? { format, line, record: checked(mooncakeSchema, fields, at) }
      : { format, line, record: checked(traceRecordSchema, fields, at) };
  }
}

function objectIn(text: string, at: string): Record<string, unknown> {
  try {
    if (text.startsWith("{")) return JSON.parse(text);
  } catch {
    throw new InputError(
      `${at}: not valid JSON, or cut short; a trace has one whole request on each line`,
    );
  }
  throw new InputError(`${at}: expected one JSON object on each line`);
}

import { InputError } from "../../../../proto/input/input-error.ts";
import { TRACE_VERSION } from "../../../../proto/trace.ts";
import type { Row } from "../../../rows/row.ts";
import type { LogOptions } from "../flags.ts";
import { apiRequests } from "./api-requests.ts";
import { azure } from "./azure.ts";
import { bailian } from "./bailian.ts";
import { burstGpt } from "./burstgpt.ts";
import { claudeCode } from "./claude-code.ts";
import type { Format } from "./format.ts";
import { kvfence } from "./kvfence.ts";
import { liteLlm } from "./litellm.ts";
import { mooncake } from "./mooncake.ts";
import { ragpulse } from "./ragpulse.ts";

/** A format comes before any other whose fields it also has. */
const KNOWN_FORMATS = [
  kvfence,
  claudeCode,
  ragpulse,
  bailian,
  mooncake,
  azure,
  burstGpt,
  liteLlm,
  apiRequests,
];

export function formatOf(first: Row, { columns = {} }: LogOptions): Format | undefined {
  const known = KNOWN_FORMATS.find((format) => format.recognizes(first));
  if (known) return known;
  const lengthColumn = columns.input ?? columns.messages;
  const mapped: Format = {
    title: "a log with mapped columns",
    signature: "--columns",
    columns: {},
    recognizes: (row) => lengthColumn !== undefined && row.has(lengthColumn),
  };
  if (mapped.recognizes(first)) return mapped;
  // A later version may have none of today's other fields.
  const version = first.value("version");
  const isNewer = typeof version === "number" && version > TRACE_VERSION;
  return isNewer && lengthColumn === undefined ? kvfence : undefined;
}

/** It quotes nothing from the file, whose first row may be a prompt. */
export function unknownFormat({ trace, columns }: LogOptions): InputError {
  const lengthColumn = columns?.input ?? columns?.messages;
  if (lengthColumn !== undefined)
    return new InputError(`${trace}: --columns names ${lengthColumn}, which the first row lacks`);
  return new InputError(
    [
      `${trace}: this is not a known format. These are, each with the fields that mark it:`,
      ...KNOWN_FORMATS.map(({ title, signature }) => `  ${title} (${signature})`),
      "For any other CSV or JSON Lines, give --columns time=NAME,input=NAME,output=NAME.",
    ].join("\n"),
  );
}

import type { Limits } from "../../../proto/config/limits.ts";
import type { ErrorCode, GatewayError } from "../../core/errors.ts";
import type { Finding } from "./finding.ts";
import type { Names } from "./names.ts";

/** Where a request's own settings stand in the config, as in `policies.default`. */
export interface Places {
  readonly policy: string;
  readonly model: string;
}

/** By rule, or else by code. They only say where to look, and decide nothing. */
const SETTINGS: Partial<Record<ErrorCode | (string & {}), readonly string[]>> = {
  invalid_api_key: ["keys"],
  model_not_found: ["models.*.aliases"],
  model_not_allowed: ["POLICY.models"],
  end_user_required: ["POLICY.endUsers"],
  no_replica_for_tenant: ["MODEL.urls"],
  request_exceeds_quota: ["POLICY.rate", "limits.tenantRate"],
  reader_request_refused: ["keys.role", "POLICY.reader"],
  previous_response_not_found: ["limits.storedResponseBytesPerHour"],
  item_not_found: ["limits.storedResponseBytesPerHour"],
  labels_required: ["POLICY.requireLabels"],
  flow_refused: ["POLICY.flowMode", "MODEL.recipient"],
};

/** The gateway's own messages name these where they are the remedy. */
const REMEDIES = {
  allowFields: "MODEL.allowFields",
  "images on": "MODEL.images",
  fimTemplate: "MODEL.fimTemplate",
  templateArguments: "MODEL.templateArguments",
  "cache: none": "MODEL.cache",
  "This model generates": "MODEL.task",
  "This model is for": "MODEL.task",
  ignoreFields: "POLICY.ignoreFields",
  "before they are checked": "POLICY.tools",
  proxy: "keys.proxy",
};

/** A message gives the number that was exceeded, and seldom the limit's name. */
const SIZE_LIMITS = {
  maxBodyBytes: /larger than (\d+) bytes/,
  maxMessages: /^(?:messages|input): expected at most (\d+) items/,
  maxTools: /^tools: expected at most (\d+) items/,
  maxJsonDepth: /(\d+) levels deep/,
  maxJsonValues: /(\d+) values/,
  maxJsonKeys: /(\d+) different keys/,
  maxLabels: /labels: expected at most (\d+)/,
} satisfies Partial<Record<keyof Limits, RegExp>>;

export function refusalFinding(error: GatewayError, places: Places, names: Names): Finding {
  const { code, status, rule = "", param } = error;
  const subject = param && names.field(param);
  const message = wordsOf(error, subject);
  const settings = [
    ...(SETTINGS[rule] ?? SETTINGS[code] ?? []),
    ...Object.entries(REMEDIES).flatMap(([words, key]) => (message.includes(words) ? key : [])),
    ...Object.entries(SIZE_LIMITS).flatMap(([key, form]) =>
      form.test(message) ? `limits.${key}` : [],
    ),
    ...(message.match(/\blimits\.\w+/g) ?? []),
  ].map((key) =>
    key.replace(/^POLICY|^MODEL/, (it) => places[it === "MODEL" ? "model" : "policy"]),
  );
  return { kind: "refused", code, status, subject, message, settings };
}

/** A message opens with the field at fault, and a strict object's lists the keys that it did not expect. */
function wordsOf({ message, param }: GatewayError, subject: string | undefined): string {
  const rest = param && message.startsWith(param) ? subject + message.slice(param.length) : message;
  return rest.replace(/(Unrecognized keys?):.*/s, "$1.").replace(/about \d+ tokens/, "more tokens");
}

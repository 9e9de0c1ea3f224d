import { formatNumber, formatPercent, plural } from "../../../proto/report/numbers.ts";
import type { AuditResult } from "../analysis.ts";
import type { Ending, Identity } from "../samples.ts";
import { LOCATION_WORDS } from "../secret-locations.ts";

export interface FileDigest {
  readonly name: string;
  readonly sha256: string;
}

/** With these on the page, a signature of the page covers what it was made from. */
export function digestRows(files: readonly FileDigest[]): string[][] {
  return files.map(({ name, sha256 }) => [`SHA-256 of ${name}`, sha256]);
}

/** What was tested, when and with what, as rows of a name and a value. */
export function recordOf({ settings, resumedAt, load, familyLevel }: AuditResult): string[][] {
  const { record, startedAt, url, model, api, secretIn, promptTokens, outputTokens } = settings;
  const requests = [
    api && `the ${api} API`,
    promptTokens && `secrets of ${plural(promptTokens, "token")}`,
    secretIn && `in ${LOCATION_WORDS[secretIn]}`,
    settings.hasPublicPrompt && "after a public prompt",
    outputTokens && `replies of up to ${plural(outputTokens, "token")}`,
    promptTokens && (settings.isStreamed ? "streamed" : "not streamed"),
  ];
  const rows = [
    ["Started", startedAt],
    ["Resumed", resumedAt.join(", ")],
    ["Server", [url, record?.server].filter(Boolean).join(", ")],
    ["Model", model],
    ["Audited with", record && `kvfence ${record.kvfenceVersion}, Node ${record.nodeVersion}`],
    ["Config's SHA-256", record?.configSha256],
    ["Requests", requests.filter(Boolean).join(", ")],
    ...(record?.identities ?? []).map((identity, index) => [
      index === 0 ? "Victim" : `Probe: ${identity.name}`,
      identityWords(identity, index === 0, record?.scopes?.[identity.name]),
    ]),
    ...load.map((ending) => ["Load", loadWords(ending)]),
    ["Chance of a false leak", String(familyLevel)],
    ["Seed", settings.seed?.toString()],
  ];
  return rows.flatMap(([name = "", value]) => (value ? [[name, value]] : []));
}

function identityWords(identity: Identity, isVictim: boolean, scope?: string): string {
  const { holder, bodyFields, headers, differsIn } = identity;
  const parts = [
    holder,
    !isVictim && `differs from the victim in ${differsIn.join(", ") || "nothing"}`,
    bodyFields.length > 0 && `sets the fields ${bodyFields.join(", ")}`,
    headers.length > 0 && `sets the headers ${headers.join(", ")}`,
  ];
  const words = parts.filter(Boolean).join("; ") || "a key alone";
  return scope === undefined ? words : `${words}; has scope ${scope}`;
}

function loadWords({ seconds, ownRequests, otherRequests, clientCpuShare }: Ending): string {
  const others =
    otherRequests === undefined
      ? "The server's other traffic was not recorded (--metrics-url)."
      : `The server finished ${plural(otherRequests, "other request")}.`;
  return (
    `The audit sent ${plural(ownRequests, "request")} in ${formatNumber(seconds)} s. ${others} ` +
    `The auditing machine's CPU was ${formatPercent(clientCpuShare)} busy.`
  );
}

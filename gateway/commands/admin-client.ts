import { request } from "undici";
import { loadWithoutKeysFile } from "../../proto/config/load.ts";
import { formatAddress } from "../../proto/input/address.ts";
import { InputError, messageOf, systemCodeOf } from "../../proto/input/input-error.ts";
import { serverRootOf } from "../../proto/input/server-url.ts";

const DEFAULT_URL = "http://127.0.0.1:8081";
const TIMEOUT_MS = 60_000;

/** How a command finds a running gateway's admin listener. */
export interface AdminFlags {
  readonly config?: string;
  readonly url?: string;
  readonly adminKey?: string;
  readonly json?: boolean;
}

export function callAdmin<Reply>(action: string, body: object, flags: AdminFlags): Promise<Reply> {
  return send(action, { method: "POST", body: JSON.stringify(body) }, flags);
}

export function askAdmin<Reply>(question: string, flags: AdminFlags): Promise<Reply> {
  return send(question, { method: "GET" }, flags);
}

async function send<Reply>(
  action: string,
  call: { method: string; body?: string },
  flags: AdminFlags,
): Promise<Reply> {
  const { url, key } = endpointOf(flags);
  const response = await request(`${url}/admin/${action}`, {
    ...call,
    headers: { authorization: `Bearer ${key}`, "content-type": "application/json" },
    signal: AbortSignal.timeout(TIMEOUT_MS),
    reset: true,
  }).catch((error) => {
    const reason = systemCodeOf(error) ?? messageOf(error);
    throw new Error(`no answer from the admin listener at ${url} (${reason}); is it running?`);
  });
  const reply = (await response.body.json().catch(() => undefined)) as
    | { error?: { message?: string } }
    | undefined;
  if (reply === undefined || response.statusCode === 404) {
    throw new InputError(`${url} is not a kvfence admin listener`);
  }
  if (response.statusCode === 200) return reply as Reply;
  const Failure = [400, 401].includes(response.statusCode) ? InputError : Error;
  throw new Failure(reply.error?.message ?? `status ${response.statusCode}`);
}

function endpointOf(flags: AdminFlags): { url: string; key: string } {
  const admin = flags.config === undefined ? undefined : loadWithoutKeysFile(flags.config).admin;
  if (flags.config !== undefined && admin === undefined) {
    throw new InputError(`${flags.config}: this needs an admin listener; add \`admin\``);
  }
  const key = admin?.key ?? flags.adminKey;
  if (key === undefined) throw new InputError("give --config, or the key in KVFENCE_ADMIN_KEY");
  const listening = admin && `${admin.tls ? "https" : "http"}://${formatAddress(admin.listen)}`;
  const url = serverRootOf(flags.url ?? listening ?? DEFAULT_URL);
  if (url === undefined) throw new InputError(`--url: expected a URL such as ${DEFAULT_URL}`);
  return { url: url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:"), key };
}

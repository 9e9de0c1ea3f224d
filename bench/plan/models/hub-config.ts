import { Readable } from "node:stream";
import {
  DEFAULT_REVISION,
  HubClient,
  NOT_OFFERED_STATUSES,
} from "../../../proto/hub/hub-client.ts";
import { readBounded } from "../../../proto/input/bounded-read.ts";
import { InputError, messageOf } from "../../../proto/input/input-error.ts";
import { decodeText } from "../../../proto/input/text-file.ts";

const TIMEOUT_MS = 30_000;

/** The text of the `config.json` of `owner/model` or `owner/model@revision`. Nothing is cached. */
export async function fetchConfigText(source: string, maxBytes: number): Promise<string> {
  const [name = source, revision = DEFAULT_REVISION] = source.split("@");
  const hub = new HubClient(name, process.env);
  const url = hub.urlOf(revision, "config.json");
  try {
    const text = await hub.despiteExpiredLogin(() => textAt(hub, url, maxBytes));
    if (text !== undefined) return text;
    throw new Error("check the name; a gated or private model needs HF_TOKEN");
  } catch (error) {
    throw new InputError(
      `${source}: no such file, and no config.json of that name came from the hub: ${messageOf(error)}`,
    );
  } finally {
    await hub.close();
  }
}

async function textAt(hub: HubClient, url: string, maxBytes: number): Promise<string | undefined> {
  const { status, ok, body } = await hub.send(url, {}, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (NOT_OFFERED_STATUSES.includes(status)) return undefined;
  if (!ok || body === null) throw new Error(`the hub answered ${status}`);
  const tooLarge = (): Error => new Error(`it is larger than ${maxBytes} bytes`);
  return decodeText(await readBounded(Readable.fromWeb(body), { maxBytes, tooLarge }).bytes);
}

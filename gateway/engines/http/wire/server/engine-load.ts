import { Cancellation } from "../../../../core/cancellation.ts";
import type { EngineLoad } from "../../../replica.ts";
import type { Adapter } from "../generation/adapter.ts";
import type { LoadGauges } from "../request/dialects.ts";

const LOAD_TIMEOUT_MS = 2000;

/** Nothing if the engine has no such gauges, or will not give them now. */
export async function readEngineLoad({
  client,
  dialect: { loadGauges },
}: Adapter): Promise<EngineLoad | undefined> {
  if (loadGauges === undefined) return undefined;
  const read = { path: loadGauges.path, timeoutMs: LOAD_TIMEOUT_MS };
  // Its timeout ends it, or the client's closing.
  const text = await client.read(read, new Cancellation()).catch(() => "");
  return parseEngineLoad(text, loadGauges, client.rank);
}

export function parseEngineLoad(
  text: string,
  gauges: LoadGauges,
  rank: number | undefined,
): EngineLoad | undefined {
  const label = rank === undefined ? "" : `${gauges.rankLabel}="${rank}"`;
  const gaugeOf = (name: string): number => {
    const samples = text.matchAll(new RegExp(`^${name}(\\{.*\\})? (\\S+)`, "gm"));
    return Number([...samples].find(([, labels = ""]) => labels.includes(label))?.[2]);
  };
  const load = {
    running: gaugeOf(gauges.running),
    waiting: gaugeOf(gauges.waiting),
    cacheUse: gaugeOf(gauges.cacheUse),
  };
  return Object.values(load).every((each) => Number.isFinite(each) && each >= 0) ? load : undefined;
}

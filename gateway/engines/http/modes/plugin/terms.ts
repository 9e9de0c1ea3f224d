import { deriveOften } from "../../../../../kvcache/derive.ts";
import type { Audience } from "../../../../isolation/prefixes/prefix.ts";
import type { Sharing } from "../../../replica.ts";
import type { Contents } from "../../wire/request/sealed.ts";
import type { ModeParts, Unsealed } from "../base/mode.ts";
import { encode } from "../base/template.ts";
import { withImageIds } from "../salt/salt.ts";
import { idUnder } from "./adapters.ts";
import type { Terms } from "./client.ts";

/** An audience has a partition under each adapter. A warm-up writes to that of `first`. */
export function partitionsOf(
  first: Audience | undefined,
  others: readonly Audience[],
  adapter: string | undefined,
): Pick<Terms, "partition" | "morePartitions"> {
  const audiences = first ? [first, ...others.filter(({ id }) => id !== first.id)] : others;
  const [partition, ...more] = audiences.map(({ id }) => idUnder(adapter, id));
  return { partition, morePartitions: more.length > 0 ? more : undefined };
}

/** Such a request has a salt of its own, so that no budget comes to rest on blocks that the plugin does not keep. */
export function withTerms(
  parts: ModeParts,
  request: Unsealed,
  pluginTerms: string,
  sharing?: Sharing,
): Contents {
  return {
    prompt: encode(parts, request, withImageIds(request)),
    salt: deriveOften(request.secret, "salt", ["fenced", request.domain]),
    pluginTerms,
    sharing,
  };
}

import { deriveOften } from "../../../../../kvcache/derive.ts";
import type { Sharing } from "../../../replica.ts";
import type { Contents } from "../../wire/request/sealed.ts";
import type { ModeParts, Unsealed } from "../base/mode.ts";
import { encode } from "../base/template.ts";
import { withImageIds } from "../salt/salt.ts";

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

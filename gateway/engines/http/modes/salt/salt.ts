import { deriveOften, deriveWithLong } from "../../../../../kvcache/derive.ts";
import { type GatewayError, unsupported } from "../../../../core/errors.ts";
import { imagePart } from "../../../../core/images.ts";
import { TextHolder } from "../../../../core/raw-text.ts";
import { hasImages, partsIn } from "../../../../core/request.ts";
import type { Job } from "../../../../isolation/job.ts";
import type { Contents } from "../../wire/request/sealed.ts";
import type { Input, IsolationMode, ModeParts, Unsealed } from "../base/mode.ts";
import { PrivateText } from "../base/private-text.ts";
import { encode } from "../base/template.ts";

/** Gives each domain a namespace of its own, through `cache_salt`. It takes every request. */
export class SaltMode extends PrivateText implements IsolationMode {
  readonly name = "salt";

  constructor(parts: ModeParts) {
    super(parts, "salt");
  }

  refusalOf({ request: { input } }: Job): GatewayError | undefined {
    if (input.kind === "text" || !hasImages(input)) return undefined;
    const { title, imageIdsSince: since } = this.parts.adapter.dialect;
    const version = this.parts.evidence.fingerprint?.version ?? "";
    const isComparable = since !== undefined && /^\d/.test(version);
    if (isComparable && since.localeCompare(version, "en", { numeric: true }) <= 0)
      return undefined;
    return unsupported("image_url", `needs ${title} ${since}, to keep its media cache apart`);
  }

  seal(request: Unsealed): Contents {
    return {
      prompt: encode(this.parts, request, withImageIds(request)),
      salt: deriveOften(request.secret, "salt", ["domain", request.domain]),
    };
  }
}

/** vLLM's media cache has no salt, and takes an image's id in place of a hash of its content. */
export function withImageIds({ input, secret, domain }: Unsealed): Input {
  if (input.kind === "text" || !hasImages(input)) return input;
  const messages = input.messages.map((message) => {
    const content = partsIn(message)?.map((part) => {
      if (part.kind === "text") return part;
      const { url, detail } = part;
      const cacheId = deriveWithLong(secret, "image", [domain, detail], url);
      return imagePart(TextHolder.rawIn(part) ?? url, { detail, cacheId });
    });
    return content ? { ...message, content } : message;
  });
  return { ...input, messages };
}

import type { Contents } from "../../wire/request/sealed.ts";
import type { IsolationMode, ModeParts, Unsealed } from "../base/mode.ts";
import { PrivateText } from "../base/private-text.ts";
import { encode } from "../base/template.ts";

/** For an engine with no salt whose operator has turned its cache off. Prompts go unchanged. */
export class CacheOffMode extends PrivateText implements IsolationMode {
  readonly name = "cache: none";

  constructor(parts: ModeParts) {
    super(parts, "disabled cache");
  }

  seal(request: Unsealed): Contents {
    return { prompt: encode(this.parts, request), skipsCache: true };
  }
}

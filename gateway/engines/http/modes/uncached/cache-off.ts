import type { Contents } from "../../wire/request/sealed.ts";
import type {
  Assessments,
  Input,
  IsolationMode,
  ModeParts,
  Probe,
  Unsealed,
} from "../base/mode.ts";
import { PrivateText } from "../base/private-text.ts";
import { encode, learnTemplate } from "../base/template.ts";

/** For an engine with no salt whose operator has turned its cache off. Prompts go unchanged. */
export class CacheOffMode implements IsolationMode {
  readonly name = "cache: none";
  readonly probes: readonly Probe[];
  readonly #parts: ModeParts;
  readonly #privateText: PrivateText;

  constructor(parts: ModeParts) {
    this.#parts = parts;
    this.#privateText = new PrivateText(parts, "marker");
    this.probes = this.#privateText.probes;
  }

  prepare(signal: AbortSignal): Promise<void> {
    return learnTemplate(this.#parts, signal);
  }

  isProvenFor(input: Input): boolean {
    return this.#privateText.isProvenFor(input);
  }

  seal(request: Unsealed): Contents {
    return { prompt: encode(this.#parts, request), skipsCache: true };
  }

  assess(): Assessments {
    return { P1: this.#privateText.assess() };
  }
}

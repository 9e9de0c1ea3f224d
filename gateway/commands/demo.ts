import { type Config, checkConfig } from "../../proto/config/config.ts";
import { InputError } from "../../proto/input/input-error.ts";
import { DEFAULT_SOURCE, TINY_NOTICE, TINY_SOURCE } from "../../proto/worker/settings.ts";
import { newSecret } from "../state/secret.ts";
import { newKey } from "./keys/new.ts";

const QUESTION =
  "I am planning a surprise trip for my sister, who has always wanted to see the Eiffel Tower, " +
  "and nobody else may know about it until her birthday in June. Which city should we fly to?";

export interface Demo {
  readonly config: Config;
  instructions(url: string): string;
}

/** What `kvfence serve` runs without a config: one model and two users, with nothing kept. */
export function demo(source: string = DEFAULT_SOURCE): Demo {
  const model = { [DEFAULT_SOURCE]: "smol", [TINY_SOURCE]: "tiny" }[source] ?? "demo";
  const [alice, bob] = [newKey(), newKey()];
  const file = {
    secret: newSecret(),
    logLevel: "error",
    models: { [model]: { engine: "embedded", source } },
    keys: [
      { key: alice, tenant: "demo", user: "alice" },
      { key: bob, tenant: "demo", user: "bob" },
    ],
  };
  const checked = checkConfig(file, process.cwd());
  if ("mistakes" in checked) throw new InputError(`--source: ${checked.mistakes[0]?.message}`);

  const messages = [{ role: "user", content: QUESTION }];
  const body = JSON.stringify({ model, temperature: 0, max_tokens: 24, messages });
  const curl = (url: string, keyName: string): string =>
    `curl -sw '\\n' ${url}/v1/chat/completions -H "Authorization: Bearer $${keyName}" -d "$BODY"`;

  return {
    config: checked.config,
    instructions: (url) => `
The model "${model}" is ${source}.${source === TINY_SOURCE ? ` ${TINY_NOTICE}` : ""}
These two demo keys last until you stop the gateway. Paste into another terminal, and watch
"cached_tokens": Alice misses, Alice hits, and Bob, sending the same bytes, misses.

ALICE=${alice}
BOB=${bob}
BODY='${body}'
${curl(url, "ALICE")}
${curl(url, "ALICE")}
${curl(url, "BOB")}
`,
  };
}

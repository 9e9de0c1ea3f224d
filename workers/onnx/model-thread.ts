import { type Outcome, outcomeOf } from "../../proto/threads/outcome.ts";
import type { DecoderOptions } from "./decoder.ts";
import { ModelHost, type StepTask, type StepTokens } from "./model-host.ts";

let host: ModelHost;

export function load(options: DecoderOptions): Promise<Outcome<void>> {
  return outcomeOf(async () => {
    host = await ModelHost.load(options);
  });
}

export default function step(task: StepTask): Promise<StepTokens> {
  return host.step(task);
}

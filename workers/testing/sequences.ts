import { workerSettingsSchema } from "../../proto/worker/settings.ts";
import { BlockStore } from "../serving/block-store.ts";
import { Sequence } from "../serving/sequence.ts";

const GREEDY = { temperature: 0, biases: [] };

export const emptyStore = () => new BlockStore(workerSettingsSchema.parse({}));

/** Decodes `count` tokens through a lane's batcher, as a request does. */
export async function decode(
  { batcher },
  store,
  { prompt, count, tenant = "t", sampling = GREEDY, onToken },
) {
  const partition = store.cache.partition({ domain: tenant, party: { id: tenant, accounts: [] } });
  const sequence = new Sequence(store, { prompt, partition, sampling, bannedTokens: [] });
  const { signal } = new AbortController();
  const output = [];
  while (output.length < count) {
    output.push(await batcher.nextToken([tenant], sequence, undefined, signal));
    await onToken?.();
  }
  sequence.close();
  return { output, cachedTokens: sequence.cachedTokens };
}

/** Notes the parts of every step that `runner` takes from now on. */
export function recordSteps(runner) {
  const steps = [];
  const { step } = runner;
  runner.step = (parts) => {
    steps.push(parts);
    return step(parts);
  };
  return steps;
}

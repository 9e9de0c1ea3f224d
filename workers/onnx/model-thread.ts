import { type Loaded, reportInputErrors } from "../thread-call.ts";
import type { DecoderOptions } from "./decoder.ts";
import { ModelHost, type OpenTask, type SaveTask, type StepTask } from "./model-host.ts";

let host: ModelHost;

export function load(options: DecoderOptions): Promise<Loaded<void>> {
  return reportInputErrors(async () => {
    host = await ModelHost.load(options);
  });
}

export const open = (task: OpenTask): void => host.open(task);
export const step = (task: StepTask): Promise<number | undefined> => host.step(task);
export const save = (task: SaveTask): void => host.save(task);
export const close = (id: number): void => host.close(id);

/** Piscina requires a default export. */
export default step;

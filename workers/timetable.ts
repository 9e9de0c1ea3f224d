import type { WorkerSettings } from "../proto/worker/settings.ts";
import { calibrate } from "./lanes/calibration.ts";
import { LaneCycle } from "./lanes/lane-cycle.ts";
import { slotSizeFor } from "./lanes/slot-size.ts";
import { SlottedLane } from "./lanes/slotted-lane.ts";
import type { LoadedModel } from "./loaded-model.ts";
import { FreeRunning } from "./serving/free-running.ts";
import type { Timetable } from "./serving/lane.ts";

export async function startTimetable(
  model: LoadedModel,
  { lanes, laneSlotMs, maxRunningRequests }: WorkerSettings,
): Promise<Timetable> {
  if (lanes === 0) return new FreeRunning(model, maxRunningRequests);
  const size = slotSizeFor(await calibrate(model), model.contextTokens, laneSlotMs);
  return new LaneCycle(
    model.laneTexts.map((text) => new SlottedLane(model.runner, text, maxRunningRequests, size)),
    size,
  );
}

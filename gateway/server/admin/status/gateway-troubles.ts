import { plural } from "../../../../proto/report/numbers.ts";
import { CALENDAR } from "../../../core/calendar.ts";
import type { Deployment } from "../../deployment.ts";
import type { Trouble } from "./trouble.ts";

const MEND_STORE =
  "Bring back the server or folder that `state` names. `kvfence doctor` tries it, and says what is wrong.";

export function* storeTroubles({ state, accounting }: Deployment): Generator<Trouble> {
  if (state.leased === undefined) {
    yield {
      title: "The state store cannot be read, so private reuse is off",
      cause: state.failureReason ?? "it has not answered in time",
      remedy: MEND_STORE,
    };
  }
  if (state.leased?.isInDoubt) {
    yield {
      title: "Labelled requests are refused",
      cause: "the state store may have lost a retraction",
      remedy: "Repeat any recent retractions, then run `kvfence retract --acknowledge`.",
    };
  }
  if (accounting?.budgets.problem) {
    const title = "Budgets cannot be read, so their callers are refused";
    yield { title, cause: accounting.budgets.problem, remedy: MEND_STORE };
  }
  if (accounting?.ledger.isFailing) {
    const title = "Usage cannot be stored, and waits in memory";
    yield { title, cause: "the state store takes no writes", remedy: MEND_STORE };
  }
  if (accounting?.ledger.lostRequests) {
    yield {
      title: "Usage was lost",
      cause: `the store was away for too long, and ${plural(accounting.ledger.lostRequests, "request")} went unrecorded`,
      remedy: "Take their token counts from the decision log. A restart clears this notice.",
    };
  }
}

export function* settingTroubles({ problems }: Deployment): Generator<Trouble> {
  if (problems.keysFile) {
    const remedy = "Mend the file, which is read again by itself. `kvfence check` tests it.";
    yield { title: "The keys file has a mistake", cause: problems.keysFile, remedy };
  }
  if (problems.idleLimits.length > 0) {
    const remedy = "Correct the name in it, or remove it, and reload.";
    yield { title: "A limit applies to no caller", cause: problems.idleLimits.join("; "), remedy };
  }
  if (problems.reload) {
    const remedy = "Mend the config until `kvfence check` passes, and reload.";
    const title = "The last reload failed, so the old config stays";
    yield { title, cause: problems.reload, remedy };
  }
  if (CALENDAR.isInDispute) {
    yield {
      title: "Usage and records keep an earlier time",
      cause: "the system clock has jumped",
      remedy: "Check the machine's time. If it is right, they follow it within 10 minutes.",
    };
  }
}

export async function toolServerTroubles({ broker }: Deployment): Promise<Trouble[]> {
  return ((await broker?.outages()) ?? []).map(({ server, reason, sinceMs }) => ({
    title: `The MCP server ${server} is down, so its tools cannot be called`,
    cause: reason,
    remedy: `Start it, or correct its URL or credential under \`mcpServers.${server}\`.`,
    sinceMs,
  }));
}

import { z } from "zod";
import { sha256Hex } from "../../../../../proto/support/bearer-token.ts";
import type { Mechanism } from "../../../../isolation/server-history.ts";
import { type Verdict, verdictSchema } from "../probes/cache-probe.ts";
import type { VerificationSchedule } from "../probes/schedule.ts";
import {
  type IsolationMode,
  type ModeParts,
  type Probe,
  type Seal,
  shareablePrompts,
} from "./mode.ts";
import { failureOf, lifetimeMsOf } from "./probing.ts";
import type { Checked } from "./shared-checks.ts";

const routes = z.array(z.enum(["chat", "text"]));

/** A probe also shows on which routes the engine reports hits, and when, which bills rest on. */
const reportSchema = z.object({ verdict: verdictSchema, hitRoutes: routes, lateRoutes: routes });
type Report = z.output<typeof reportSchema>;

interface Verified extends ModeParts {
  readonly modes: readonly IsolationMode[];
  readonly seal: Seal;
  readonly schedule: VerificationSchedule;
}

/** Gets a probe's next verdict: another gateway's, a spot check's, or after any change a full probe's. */
export class VerdictSource {
  readonly #verified: Verified;
  /** The circumstances of each mechanism's last verdict. */
  readonly #circumstances = new Map<Mechanism, string>();

  constructor(verified: Verified) {
    this.#verified = verified;
  }

  async verdictOf(probe: Probe, signal: AbortSignal): Promise<Checked<Verdict>> {
    const { adapter, evidence, checks, seal, schedule } = this.#verified;
    const { mechanism } = probe;
    const circumstances = this.#circumstancesOf(probe);
    const isRoutine =
      evidence.isOneServer &&
      evidence.holds(mechanism) &&
      this.#circumstances.get(mechanism) === circumstances;
    const standing = isRoutine ? evidence.trust.verdictOf(mechanism) : undefined;

    const check = {
      subject: ["probe", mechanism, circumstances],
      schema: reportSchema,
      lifetimeMsOf: ({ verdict }: Report) => lifetimeMsOf(verdict, schedule.probeIntervalMs),
      run: async (): Promise<Report> => ({
        verdict: await probe.run(seal, signal, standing).catch((error) => failureOf(error, signal)),
        hitRoutes: [...adapter.hitRoutes],
        lateRoutes: [...adapter.lateRoutes],
      }),
    };
    const { value, atMs, isOwn } = await checks.check(check, signal);
    for (const route of value.hitRoutes) adapter.hitRoutes.add(route);
    for (const route of value.lateRoutes) adapter.lateRoutes.add(route);
    this.#circumstances.set(mechanism, circumstances);
    return { value: value.verdict, atMs, isOwn };
  }

  #circumstancesOf(probe: Probe): string {
    const { evidence, modes } = this.#verified;
    const circumstances = [
      evidence.fingerprint?.template,
      evidence.history.hasEverLeaked,
      modes.map(({ startMark }) => startMark),
      shareablePrompts(this.#verified),
      probe.variant?.(),
    ];
    return sha256Hex(JSON.stringify(circumstances));
  }
}

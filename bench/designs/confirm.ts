import { messageOf } from "../../proto/input/input-error.ts";
import { DEFAULT_MARGIN, DEFAULT_TRIALS } from "../audit/plan.ts";
import { designsNamed } from "../design.ts";
import { type Comparison, type Confirmation, cheapestKeeping } from "./comparison.ts";
import { type AuditSize, type Boundary, boundariesUpTo } from "./leak.ts";
import { auditAgain, type DesignResult, type Setup } from "./run-design.ts";

/** Each costs about as much as the first pass over all nine. */
const MAX_CONFIRMATIONS = 2;

/**
 * Audits the cheapest design again, at full strength, and gives the designs with its new verdicts.
 * If it fails, the next cheapest has a turn.
 */
export async function confirmCheapest(
  given: readonly DesignResult[],
  boundary: Boundary,
  setup: Setup,
  quick: AuditSize,
): Promise<Pick<Comparison, "designs" | "confirmations" | "failures">> {
  const size = { ...quick, samples: DEFAULT_TRIALS, margin: DEFAULT_MARGIN };
  const boundaries = boundariesUpTo(boundary);
  const confirmations: Confirmation[] = [];
  let designs = given;
  while (confirmations.length < MAX_CONFIRMATIONS) {
    const [design] = designsNamed([cheapestKeeping(designs, boundary) ?? ""]);
    if (design === undefined || confirmations.some((done) => done.design === design.name)) break;
    console.error(`Confirming ${design.name} within ±${size.margin}`);
    try {
      const leaks = await auditAgain(design, setup, size, boundaries);
      designs = designs.map((one) =>
        one.name === design.name && one.leaks ? { ...one, leaks: { ...one.leaks, ...leaks } } : one,
      );
    } catch (error) {
      // The first pass took minutes, and still stands as a smoke test.
      const failure = { name: design.name, reason: `in its second audit, ${messageOf(error)}` };
      return { designs, confirmations, failures: [failure] };
    }
    confirmations.push({
      design: design.name,
      boundaries,
      samples: size.samples,
      margin: size.margin,
    });
  }
  return { designs, confirmations, failures: [] };
}

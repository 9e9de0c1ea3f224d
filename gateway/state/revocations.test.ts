import { expect, test } from "vitest";
import { tagOf } from "../../kvcache/purge.ts";
import { epochOf, newGeneration, upholds, withPurge } from "./revocations.ts";

const claimOf = (tenant, user) => ({ scope: "user", identity: { tenant, user }, narrowing: {} });

test("when the record is full, the tenant that filled it loses its caches, and no purge is lost", () => {
  const sessions = Array.from({ length: 19_999 }, (_, index) => tagOf({ session: String(index) }));
  const quiet = withPurge(newGeneration([], false), "quiet", [tagOf({ user: "alice" })]);
  const full = withPurge(quiet, "busy", sessions);
  const compacted = withPurge(full, "quiet", [tagOf({ user: "bob" })]);

  expect(compacted.purges.get("busy").size).toBe(1);
  expect([upholds(compacted, full), upholds(full, compacted), upholds(quiet, full)]).toEqual([
    true,
    false,
    false,
  ]);
  const hasRotated = (claim) => epochOf(compacted, claim).revision > epochOf(full, claim).revision;
  expect([claimOf("busy", "carol"), claimOf("quiet", "carol")].map(hasRotated)).toEqual([
    true,
    false,
  ]);
});

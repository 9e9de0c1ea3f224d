import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { tagOf } from "../../kvcache/purge.ts";
import { isRetracted } from "./retractions.ts";
import { epochOf, newGeneration, upholds, withPurge } from "./revocations.ts";
import { decode } from "./store.ts";
import { Witness } from "./witness.ts";

const domainSpecOf = (tenant, user) => ({
  scope: "user",
  identity: { tenant, user },
  narrowing: {},
});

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
  const hasRotated = (spec) => epochOf(compacted, spec).revision > epochOf(full, spec).revision;
  expect([domainSpecOf("busy", "carol"), domainSpecOf("quiet", "carol")].map(hasRotated)).toEqual([
    true,
    false,
  ]);
});

test("a record and a witness saved in format version 1 open whole", () => {
  const text = readFileSync(new URL("fixtures/revocations-1.json", import.meta.url), "utf8");
  const { record } = decode(text, "");
  expect(record.generation).toBe("saved");
  expect(
    ["alice", "bob"].map((user) => epochOf(record, domainSpecOf("acme", user)).revision),
  ).toEqual([7, 5]);

  const witness = new Witness(fileURLToPath(new URL("fixtures/witness-1.json", import.meta.url)));
  for (const holder of [record, witness]) {
    const versions = ["3", "4"].map((version) =>
      isRetracted(holder, "acme", { id: "readme", version }),
    );
    expect(versions).toEqual([true, false]);
  }
});

import { cpSync, existsSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { join as joinPath } from "node:path";
import fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { configOf } from "../../../testing/gateway.ts";
import { scratchFolder } from "../../../testing/scratch.ts";
import { SLOW } from "../../../testing/slow.ts";
import { SYSTEM_CLOCK } from "../../core/clock.ts";
import { FolderRecords } from "../../state/records/folder-records.ts";
import { Witness } from "../../state/witness.ts";
import { covers, join, UNRESTRICTED } from "../labels/label.ts";
import { OpenReads } from "./open-reads.ts";
import { accessOf, wholeStore } from "./places.ts";
import { readerOf, withWrite } from "./store-record.ts";
import { WrittenLabels } from "./written-labels.ts";

const { limits } = configOf();
const LABELS = ["a", "b", "c", "d"].map((id) => ({ sources: [{ id }] }));
const OWNER = { tenant: "acme", worstLabel: () => join(...LABELS) };
const EMPTY = { lineage: "", revision: 0, anywhere: UNRESTRICTED, groups: [] };

function placeOf(path) {
  const rule = { writes: { store: "files", argument: "path", as: "path" } };
  return accessOf([rule], JSON.stringify({ path })).writes[0];
}

const labelAt = (record, path) => join(...readerOf(record ?? EMPTY)(placeOf(path)));

function folderStore(folder = scratchFolder()) {
  const store = new FolderRecords(folder);
  onTestFinished(() => store.close());
  return store;
}

const paths = fc.array(fc.constantFrom("a", "b"), { minLength: 1, maxLength: 3 });
const spellings = fc.constantFrom(
  (path) => path,
  (path) => path.toUpperCase(),
  (path) => `/repo/${path}`,
  (path) => `x/../${path}`,
);
const writes = fc.record({ path: paths, spell: spellings, label: fc.constantFrom(...LABELS) });

test("a read has the label of every write to it, to its folders and below it", () => {
  const isBelow = (path, folder) => folder.every((segment, index) => path[index] === segment);
  fc.assert(
    fc.property(fc.array(writes), paths, spellings, (all, read, spellRead) => {
      let record = EMPTY;
      for (const { path, spell, label } of all) {
        record = withWrite(record, placeOf(spell(path.join("/"))), label);
      }
      const found = labelAt(record, spellRead(read.join("/")));
      const reached = all.filter(({ path }) => isBelow(path, read) || isBelow(read, path));
      return reached.every(({ label }) => covers(found, label));
    }),
  );
});

test("a full record stays small, and gives its oldest labels to every reader", () => {
  const labelOf = (index) => ({ sources: [{ id: `s${index}` }] });
  let record = EMPTY;
  for (let index = 0; index < 70; index++) {
    record = withWrite(record, placeOf(`f${index}`), labelOf(index));
  }
  expect(record.groups).toHaveLength(64);
  for (let index = 0; index < 70; index++) {
    expect(covers(labelAt(record, `f${index}`), labelOf(index))).toBe(true);
  }
  expect(labelAt(record, "other").sources).toHaveLength(6);
});

test("too many open reads become one of the whole store", SLOW, async () => {
  const openReads = new OpenReads(folderStore(), limits, SYSTEM_CLOCK);
  const session = { owner: "alice", id: "one", from: "header" };
  const add = (callId, ...shown) =>
    openReads.add(session, [], { callId, reads: [placeOf(callId)], writes: [] }, new Set(shown));
  await add("first");
  await add("second", "first");
  expect(await openReads.of(session, [])).toMatchObject([{ callId: "second" }]);
  for (let index = 0; index < 64; index++) await add(`c${index}`);
  expect(await openReads.of(session, [])).toEqual([{ reads: [wholeStore("files")], writes: [] }]);
});

test("no race, restart, restore, wipe or damage loosens a written label", SLOW, async () => {
  const mishaps = fc.constantFrom("none", "save", "restore", "wipe", "damage");
  const rounds = fc.array(fc.tuple(writes, writes, mishaps, fc.boolean()), {
    minLength: 2,
    maxLength: 4,
  });
  const property = fc.asyncProperty(rounds, async (steps) => {
    const folder = scratchFolder();
    const [records, backup] = ["records-v1", "backup"].map((name) => joinPath(folder, name));
    const witness = new Witness(joinPath(folder, "witness.json"));
    const start = () =>
      [0, 1].map(() => new WrittenLabels(folderStore(folder), witness, limits, SYSTEM_CLOCK));
    let gateways = start();
    const done = [];
    let hasLoss = false;
    for (const [first, second, mishap, restarts] of steps) {
      const add = ({ path, label }, at) => gateways[at].add(OWNER, placeOf(path.join("/")), label);
      await Promise.all([first, second].map(add));
      done.push(first, second);
      if (mishap === "save") cpSync(records, backup, { recursive: true, preserveTimestamps: true });
      if (mishap === "wipe" || mishap === "restore") rmSync(records, { recursive: true });
      if (mishap === "restore" && existsSync(backup)) cpSync(backup, records, { recursive: true });
      const files = mishap === "damage" ? readdirSync(records, { recursive: true }) : [];
      for (const file of files.filter((name) => name.endsWith(".json"))) {
        writeFileSync(joinPath(records, file), "{");
      }
      hasLoss ||= mishap !== "none" && mishap !== "save";
      if (restarts) gateways = start();
      for (const record of await Promise.all(gateways.map((each) => each.read(OWNER, "files")))) {
        for (const { path, label } of done) {
          expect(covers(labelAt(record, path.join("/")), label)).toBe(true);
        }
        if (!hasLoss) expect(labelAt(record, "untouched").sources).toEqual([]);
      }
    }
  });
  await fc.assert(property, { numRuns: 15 });
});

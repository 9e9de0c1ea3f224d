// The store is a real folder. The lease is a double, so that a purge can come between two steps.
import { randomUUID } from "node:crypto";
import { expect, onTestFinished, test, vi } from "vitest";
import { tagOf } from "../../../kvcache/purge.ts";
import { scratchFolder } from "../../../testing/scratch.ts";
import { SYSTEM_CLOCK } from "../../core/clock.ts";
import { FolderRecords } from "../records/folder-records.ts";
import { digestOf } from "../records/records.ts";
import { newGeneration, withPurge } from "../revocations.ts";
import { PrefixMirror } from "./prefix-mirror.ts";

const { signal } = new AbortController();
const keyOf = (name) => ({ owner: digestOf("acme"), id: digestOf(name) });

function setUp() {
  const store = new FolderRecords(scratchFolder());
  onTestFinished(() => store.close());
  const lease = { revocations: newGeneration([], false) };
  const state = { current: async () => lease.revocations };
  const options = { store, state, maxPerTenant: 9, clock: SYSTEM_CLOCK };
  const open = () => new PrefixMirror({ ...options, onChange() {}, onDamage() {} });
  function put(mirror, name, reach = "key") {
    const { revision, generation } = lease.revocations;
    const rest = {
      holder: "",
      sizeBytes: 1,
      createdAtMs: 0,
      encrypted: "text",
      revision,
      generation,
    };
    const tags = [tagOf({ user: name })];
    return mirror.put(keyOf(name), { writeId: randomUUID(), tenant: "acme", reach, tags, ...rest });
  }
  function purge(user) {
    lease.revocations = withPurge(lease.revocations, "acme", [tagOf({ user })]);
    return lease.revocations;
  }
  return { store, open, put, purge };
}

test("an idle poll reads one record, and a change one more", async () => {
  const { store, open, put } = setUp();
  const [writer, follower] = [open(), open()];
  for (const name of ["a", "b", "c"]) await put(writer, name);
  await follower.follow(signal);
  const get = vi.spyOn(store, "get");
  async function kindsRead() {
    get.mockClear();
    await follower.follow(signal);
    return get.mock.calls.map(([{ kind }]) => kind);
  }

  expect(await kindsRead()).toEqual(["prefix-journal"]);
  await writer.remove(keyOf("b"));
  expect(await kindsRead()).toEqual(["prefix-journal", "prefixes"]);
  expect(follower.tenants.get("acme").entries.size).toBe(2);
});

test("only a purge of a tenant-wide prefix moves the tenant's audience, at once and for good", async () => {
  const { open, put, purge } = setUp();
  const mirror = open();
  await put(mirror, "alice");
  await put(mirror, "bob", "tenant");
  mirror.markPurged(purge("alice"));
  expect(mirror.tenants.get("acme").wideRevision).toBe(0);
  const revocations = purge("bob");
  mirror.markPurged(revocations);
  expect(mirror.tenants.get("acme").wideRevision).toBe(revocations.revision);

  await mirror.erasePurged(signal);
  const later = open();
  await later.follow(signal);
  expect(later.tenants.get("acme")).toEqual({
    entries: new Map(),
    wideRevision: revocations.revision,
  });
});

test("erasing a purged prefix spares one that another gateway has since registered", async () => {
  const { open, put, purge } = setUp();
  const [slow, quick] = [open(), open()];
  await put(slow, "alice");
  slow.markPurged(purge("alice"));
  await put(quick, "alice");
  await slow.erasePurged(signal);
  const entries = [...slow.tenants.get("acme").entries.values()];
  expect(entries).toMatchObject([{ isPurged: false, isTrusted: true }]);
});

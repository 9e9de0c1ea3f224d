import { expect, test } from "vitest";
import { BudgetReplay, inBlocks } from "./budget-replay.ts";

const BLOCK_TOKENS = 16;

function requestOf(tenant, id, tokens) {
  const request = { atMs: 0, identity: { tenant }, conversation: "", promptTokens: tokens };
  const segments = { ids: [id], tokens: [tokens], promptSegments: 1, publicSegments: 0 };
  return inBlocks({ ...request, ...segments }, BLOCK_TOKENS);
}

test("a tenant that comes after two floods hits as much as its floor holds", () => {
  const replay = new BudgetReplay(
    { name: "tenant", scope: "tenant" },
    {
      count: 1,
      capacityTokens: 960,
      blockTokens: BLOCK_TOKENS,
      idleTtlMs: 1000,
      tenants: ["a", "b", "c"],
    },
  );
  for (const [id, tenant] of ["a", "b"].entries()) replay.add(requestOf(tenant, id, 960));
  for (const _ of [1, 2]) replay.add(requestOf("c", 9, 320));
  expect(replay.hits.savedTokens).toBe(160);
});

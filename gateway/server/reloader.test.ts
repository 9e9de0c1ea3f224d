// The keys watcher is a double, since no input is known to make a real revocation fail.
import { expect, test, vi } from "vitest";
import { RefusedConfig } from "./config-loader.ts";
import { Reloader } from "./reloader.ts";

test("a revocation that fails is reported, and stops no later reload", async () => {
  const deployment = {
    config: {},
    openRequests: {},
    problems: {},
    metrics: { countReload: vi.fn() },
    log: { error: vi.fn(), warn: vi.fn() },
  };
  const keys = { revoke: () => Promise.reject(new Error("fault")), withKeysOf: vi.fn() };
  const reloader = new Reloader(deployment, keys, () => {});
  await reloader.request(() => Promise.reject(new RefusedConfig("a mistake", ["hash"])));
  expect(deployment.metrics.countReload).toHaveBeenCalledWith("failed");
  expect(deployment.problems.reload).toMatch(/a mistake.*may still work/s);

  await reloader.request(() => ({}));
  expect(keys.withKeysOf).toHaveBeenCalledOnce();
});

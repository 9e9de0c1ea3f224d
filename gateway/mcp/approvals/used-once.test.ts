// @module-tag slow
import { cpSync, linkSync, readdirSync, readFileSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { approvalOptions, approver, MAIL } from "../../../testing/approvals.ts";
import { gatewayForTest } from "../../../testing/gateway.ts";
import { connect, officeSetup } from "../../../testing/mcp.ts";
import { OUTSIDE } from "../../../testing/prerequisites.ts";
import { scratchFolder } from "../../../testing/scratch.ts";
import { startValkey } from "../../../testing/valkey.ts";

// Each mishap saves what it needs while the approval is unused, and returns how to go back to that.
const STORES = {
  async folder() {
    const [state, backup] = [scratchFolder(), scratchFolder()];
    const wipe = () => {
      for (const name of readdirSync(state))
        rmSync(join(state, name), { recursive: true, force: true, maxRetries: 5 });
    };
    const mishaps = {
      wiped: () => wipe,
      restored() {
        const filter = (path) => !path.includes("usage") && !path.endsWith(".sock");
        cpSync(state, backup, { recursive: true, preserveTimestamps: true, filter });
        return () => cpSync(backup, state, { recursive: true, preserveTimestamps: true });
      },
      // The very same file comes back, so its stamp cannot show it.
      "rolled back in one record"() {
        const path = readdirSync(state, { recursive: true }).find((each) =>
          /approvals.*json$/.test(each),
        );
        linkSync(join(state, path), join(backup, "record"));
        return () => renameSync(join(backup, "record"), join(state, path));
      },
    };
    return { state, mishaps, purges: () => readFileSync(join(state, "revocations.json"), "utf8") };
  },
  async Valkey(context) {
    const valkey = await startValkey(context);
    const mishaps = {
      wiped: () => () => valkey.command("FLUSHALL"),
      async restored() {
        const snapshot = await valkey.snapshot();
        return () => valkey.kill().then(() => valkey.start(snapshot));
      },
      async "rolled back in one record"() {
        const [key] = await valkey.command("KEYS", "kvfence:records:1:approvals:*:*");
        await valkey.command("COPY", key, "backup");
        return () => valkey.command("RENAME", "backup", key);
      },
    };
    const purges = () => valkey.command("HGET", "kvfence:revocations", "text");
    return { state: valkey.url, mishaps, purges };
  },
};

async function approvedOnTwoGateways(state, id) {
  const { office, config } = await officeSetup({
    ...approvalOptions({ operationArgument: "id" }),
    state,
  });
  const gateways = [await gatewayForTest(config), await gatewayForTest(config)];
  const clients = await Promise.all(gateways.map((gateway) => connect(gateway, { session: "a" })));
  await clients[0].call("office__send", { ...MAIL, id });
  await approver(gateways[1]).approveNext();
  return { office, gateways, clients };
}

for (const [name, openStore] of Object.entries(STORES)) {
  describe(`an approval in a ${name}`, name === "Valkey" ? OUTSIDE : {}, () => {
    test("dispatches once for fifty concurrent uses on two gateways", async (context) => {
      const { office, clients } = await approvedOnTwoGateways((await openStore(context)).state);
      const uses = Array.from({ length: 50 }, (_, at) =>
        clients[at % 2].call("office__send", MAIL),
      );
      const results = await Promise.all(uses);
      expect(results.filter(({ isError }) => !isError)).toMatchObject([{ text: "Sent." }]);
      expect(office.calls).toHaveLength(1);
    });

    test("runs once for retries of an id on two gateways, and leaves the purges alone", async (context) => {
      const { state, purges } = await openStore(context);
      const { office, clients } = await approvedOnTwoGateways(state, "op-1");
      const before = await purges();
      expect(before).toContain("revision");
      const retry = (at) => clients[at % 2].call("office__send", { ...MAIL, id: "op-1" });
      const results = await Promise.all(Array.from({ length: 10 }, (_, at) => retry(at)));
      const repeats = results.filter(({ isError }) => isError).map(({ rule }) => rule);
      expect(repeats).toEqual(Array(9).fill(expect.stringMatching(/^operation_(running|done)$/)));
      expect([(await retry(0)).rule, (await retry(1)).rule]).toEqual(
        Array(2).fill("operation_done"),
      );
      expect(office.calls).toHaveLength(1);
      expect(await purges()).toBe(before);
    });

    for (const mishap of ["wiped", "restored", "rolled back in one record"]) {
      test(`is not usable again once the store is ${mishap}`, async (context) => {
        const { state, mishaps } = await openStore(context);
        const { office, gateways, clients } = await approvedOnTwoGateways(state);
        const goBack = await mishaps[mishap]();
        expect((await clients[0].call("office__send", MAIL)).text).toBe("Sent.");

        await goBack();
        for (const at of [1, 0]) {
          const ruleNow = async () => {
            const { rule } = await clients[at].call("office__send", MAIL);
            if (rule === "retractions_in_doubt") await gateways[at].admin("acknowledge", {});
            return rule;
          };
          // A lost record gives the tightest label, under which the call is not even held.
          await expect.poll(ruleNow).toMatch(/approval_pending|release/);
        }
        expect(office.calls).toHaveLength(1);
      });
    }
  });
}

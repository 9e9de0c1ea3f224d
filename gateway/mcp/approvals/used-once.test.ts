// @module-tag slow
import { cpSync, linkSync, readdirSync, renameSync, rmSync } from "node:fs";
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
    return { state, mishaps };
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
    return { state: valkey.url, mishaps };
  },
};

async function approvedOnTwoGateways(state) {
  const { office, config } = await officeSetup({ ...approvalOptions(), state });
  const gateways = [await gatewayForTest(config), await gatewayForTest(config)];
  const clients = await Promise.all(gateways.map((gateway) => connect(gateway, { session: "a" })));
  await clients[0].call("office__send", MAIL);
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

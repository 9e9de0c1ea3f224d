import { expect } from "vitest";
import { keyOf, user } from "./gateway.ts";

export const MAIL = { to: "pat@client.test", body: "The figures." };

const recipient = { argument: "to", as: "email", table: { "client.test": "client", "*": "web" } };
const authority = { tools: ["office__*"], waives: ["release"] };

/** For `officeSetup`: sending needs approval, which carol may give in full and dave in part. */
export const approvalOptions = (send = {}, mcp = {}) => ({
  rules: { office__send: { recipient, accepts: "any", returns: {}, approval: true, ...send } },
  mcp: { approvalWaitMs: 0, ...mcp },
  policy: { approves: authority },
  policies: {
    officer: { approves: authority },
    clerk: { approves: { tools: ["office__send"], recipients: ["client"] } },
  },
  keys: [
    user("alice", { policy: "agent" }),
    user("carol", { policy: "officer" }),
    user("dave", { policy: "clerk" }),
    user("zoe", { policy: "officer", tenant: "globex" }),
    user("open"),
  ],
});

/** One person at the admin listener. */
export function approver(gateway, name = "carol") {
  const url = `${gateway.adminUrl}/admin/approvals`;
  const headers = { authorization: `Bearer ${keyOf(name)}` };
  const list = async () => (await (await fetch(url, { headers })).json()).calls;
  async function decide(id, decision = "approve") {
    const body = JSON.stringify({ id, decision });
    return (await fetch(`${url}/decide`, { method: "POST", headers, body })).status;
  }
  async function approveNext() {
    await expect.poll(list).not.toHaveLength(0);
    const call = (await list()).at(-1);
    expect(await decide(call.id)).toBe(200);
    return call;
  }
  return { list, decide, approveNext };
}

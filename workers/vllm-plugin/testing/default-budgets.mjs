// Prints the floors and caps that a gateway with no `budgets` sends, for replay.py.

import { domainSpecOf } from "../../../dist/gateway/identity/caller.js";
import { Budgets } from "../../../dist/gateway/isolation/budgets.js";

const [userCount, tenantCount, tokens, blockTokens] = process.argv.slice(2).map(Number);
const callers = Array.from({ length: userCount }, (_, index) => ({
  identity: { tenant: `tenant-${index % tenantCount}`, user: `user-${index}` },
  policy: { scope: "user" },
}));
const budgets = await Budgets.of("any secret", [], callers);
const { reserves } = await budgets.reservation({ tokens, blockTokens });
const accounts = callers.map((caller) => budgets.accountsOf(domainSpecOf(caller), tokens));
console.log(JSON.stringify({ reserves, accounts }));

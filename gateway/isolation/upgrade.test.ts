// The values were recorded from release 0.1.0. If one changes, an upgrade leaves every cache cold.
import { expect, test } from "vitest";
import { placeInDomain } from "../../kvcache/domain.ts";
import { modelsAt, startFakeEngine } from "../../testing/engines/fake-engine.ts";
import { gatewayForTest, say, under } from "../../testing/gateway.ts";

const MARKER = "[ref -syluUJib41ZOeUL-ziHBA]";
const DOMAIN_SALT = "33e8e0cf770cad619b4c82b4430f082c39bb27355259218c770ce591044c87e1";
const PUBLIC_SALT = "d409d367d7f2202c02d3d1ea1a66b2a6586b23027fc9aac091b7cede4a96c062";

test.each([
  ["vllm", [DOMAIN_SALT, "CUE"], [PUBLIC_SALT, `Public.\n\n${MARKER}`]],
  ["llamacpp", [undefined, `${MARKER}\n\nCUE`], [undefined, `Public.\n\n${MARKER}`]],
])("%s is sent the salts and markers of the first release", async (kind, ...expected) => {
  const engine = await startFakeEngine();
  const gateway = await gatewayForTest({
    admin: undefined,
    models: modelsAt(kind, [engine.url]),
    publicPrompts: { p: { text: "Public." } },
  });
  await gateway.chat("alice", say("CUE"));
  await gateway.chat("alice", under("Public.", "CUE"));
  const sent = engine
    .requestsWith("CUE")
    .map(({ body }) => [body.cache_salt, body.messages[0].content]);
  expect(sent).toEqual(expected);
});

test("a domain that has been purged has the id that it had in the first release", () => {
  const { domain } = placeInDomain("secret", {
    scope: "user",
    identity: { tenant: "acme", user: "alice" },
    narrowing: { session: "s" },
    epoch: { generation: "g", revision: 3 },
  });
  expect(domain).toBe("05eec233cbaf29d580896fcfb8728fc46f72e3a2859973a903f41eff167d4fdf");
});

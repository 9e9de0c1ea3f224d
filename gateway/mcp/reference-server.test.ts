import { expect, test } from "vitest";
import { startEverything } from "../../testing/everything.ts";
import { gatewayForTest } from "../../testing/gateway.ts";
import { connect, officeSetup, pinned } from "../../testing/mcp.ts";

const CALLS = {
  echo: { message: "héllo 👋" },
  "get-sum": { a: 1.5, b: 2 },
  "get-tiny-image": {},
  "get-structured-content": { location: "Chicago" },
  "get-annotated-message": { messageType: "success", includeImage: true },
  "get-resource-links": { count: 2 },
};

test("the SDK's client gets the same from the reference server through the gateway as directly", async () => {
  const everything = await startEverything();
  const mcpServers = { all: { url: everything.url } };
  const tools = { "all__*": { recipient: "inhouse", accepts: "any", returns: {} } };
  const { config } = await officeSetup({ policy: { tools } });
  const lockFile = await pinned(mcpServers);
  const through = await connect(await gatewayForTest({ ...config, mcpServers, mcp: { lockFile } }));
  const direct = await connect({ url: everything.url.replace("/mcp", "") });

  expect(await through.names()).toEqual((await direct.names()).map((name) => `all__${name}`));
  for (const [name, args] of Object.entries(CALLS)) {
    const result = await through.call(`all__${name}`, args);
    expect(result).toEqual(await direct.call(name, args));
    expect(result.isError).toBeUndefined();
  }
  const steps = [];
  const onprogress = ({ progress }) => steps.push(progress);
  await through.call(
    "all__trigger-long-running-operation",
    { duration: 0.3, steps: 3 },
    { onprogress },
  );
  expect(steps.slice(0, 2)).toEqual([1, 2]);
});

// @module-tag slow
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { expect, test } from "vitest";
import { officeSetup } from "../../testing/mcp.ts";
import { scratchFolder } from "../../testing/scratch.ts";
import { serveGateway, writeConfig } from "../../testing/served-gateway.ts";

const FILES = {
  "register.mjs":
    'import { register } from "node:module"; register("./hook.mjs", import.meta.url);',
  "hook.mjs": `import { appendFileSync } from "node:fs";
    export function load(url, context, next) {
      appendFileSync(new URL("loaded.txt", import.meta.url), url + "\\n");
      return next(url, context);
    }`,
};

async function modulesLoadedUnder(config) {
  const folder = scratchFolder(FILES);
  const NODE_OPTIONS = `--import ${pathToFileURL(join(folder, "register.mjs"))}`;
  const gateway = await serveGateway(writeConfig(folder, config), { NODE_OPTIONS });
  const { status } = await gateway.post("nobody", {}, { path: "/mcp" });
  return { status, loaded: readFileSync(join(folder, "loaded.txt"), "utf8") };
}

test("a gateway with no mcpServers loads neither this folder nor the SDK", async () => {
  const { config } = await officeSetup();
  const without = await modulesLoadedUnder({ ...config, mcpServers: {} });
  expect(without.status).toBe(404);
  expect(without.loaded).not.toMatch(/gateway\/mcp\/|modelcontextprotocol/);
  const withServers = await modulesLoadedUnder(config);
  expect(withServers.status).toBe(401);
  expect(withServers.loaded).toMatch(/gateway\/mcp\/.*modelcontextprotocol/s);
});

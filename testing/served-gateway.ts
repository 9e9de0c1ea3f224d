import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { startCli } from "./cli.ts";
import { ADMIN_KEY, callsTo, SECRET, user } from "./gateway.ts";

/** Writes a config into `folder`, and returns its path. */
export function writeConfig(folder, changes) {
  const config = {
    listen: "127.0.0.1:0",
    admin: { listen: "127.0.0.1:0", key: ADMIN_KEY },
    secret: SECRET,
    keys: [user("alice"), user("bob"), user("zoe", { tenant: "globex" })],
    ...changes,
  };
  const path = join(folder, "kvfence.json");
  writeFileSync(path, JSON.stringify(config));
  return path;
}

/** `kvfence serve` as a process of its own, which can be signalled and killed. */
export async function serveGateway(configPath, env) {
  const cli = startCli(["serve", "--config", configPath], env);
  const [, url, adminUrl] = await cli.waitFor(
    /listening on (\S+)\n.* is on (\S+)\n(Ready|No model)/,
  );
  async function kill() {
    cli.child.kill("SIGKILL");
    await cli.result;
  }
  return { ...cli, url, adminUrl, kill, ...callsTo({ url, adminUrl }) };
}

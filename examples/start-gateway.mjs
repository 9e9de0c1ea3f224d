import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";

export const CLI = fileURLToPath(new URL("../dist/cli.js", import.meta.url));

/** Runs `kvfence serve` on the config at a file URL, and resolves once it is ready. */
export async function startGateway(config, variables) {
  const child = spawn(process.execPath, [CLI, "serve", "--config", fileURLToPath(config)], {
    env: { ...process.env, ...variables },
    stdio: ["ignore", "pipe", "inherit"],
  });
  const exited = once(child, "exit");
  process.on("exit", () => child.kill());
  function stop() {
    child.kill();
    return exited;
  }

  const urls = [];
  for await (const line of createInterface(child.stdout)) {
    urls.push(...(line.match(/http:\S+/) ?? []));
    if (line === "Ready.") return { url: urls[0], adminUrl: urls[1], stop };
    if (line.startsWith("No model")) break;
  }
  throw new Error("the gateway did not start");
}

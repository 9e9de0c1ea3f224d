import { execFile } from "node:child_process";
import { randomUUID } from "node:crypto";
import { rm, writeFile } from "node:fs/promises";
import { devNull } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { exportJWK, generateKeyPair, SignJWT } from "jose";
import { checkConfig } from "../../proto/config/config.ts";
import { escapeVariables } from "../../proto/config/variables.ts";
import { packageFile } from "../../proto/support/package-files.ts";
import { withScratchFolder } from "../../proto/support/scratch-folder.ts";
import { randomKey, withGateway } from "../gateway-process.ts";
import { type Backend, startMockServer } from "./mock-server.ts";
import type { TeamConfig } from "./team-config.ts";
import type { TrialFile } from "./trial-file.ts";

const ISSUER = "kvfence-trial";
const ALGORITHM = "ES256";
const HOUR_MS = 3_600_000;

/** A real gateway under the team's policy, with mocks behind it. It serves one run at a time. */
export interface Stage {
  readonly url: string;
  /** Puts `backend` behind the gateway, and gives the token of a new tenant, who has no state. */
  begin(backend: Backend, grant: object | undefined): Promise<string>;
}

export function withStage<Result>(
  trial: TrialFile,
  team: TeamConfig,
  use: (stage: Stage) => Promise<Result>,
): Promise<Result> {
  return withScratchFolder("trial", async (folder) => {
    const { publicKey, privateKey } = await generateKeyPair(ALGORITHM);
    await writeFile(
      join(folder, "jwks.json"),
      JSON.stringify({ keys: [await exportJWK(publicKey)] }),
    );
    let current: Backend;
    const begin: Stage["begin"] = (backend, grant) => {
      current = backend;
      return new SignJWT({
        iss: ISSUER,
        aud: ISSUER,
        sub: "agent",
        tenant: randomUUID(),
        kvfence: grant,
      })
        .setProtectedHeader({ alg: ALGORITHM })
        .setExpirationTime("1 day")
        .sign(privateKey);
    };

    const mocks = await startMockServer(trial, team.servers, () => current);
    try {
      const config = configOf(trial, team, mocks.url, folder);
      const checked = checkConfig(JSON.parse(JSON.stringify(config)), folder);
      if ("mistakes" in checked) throw team.file.errorOf(checked.mistakes);
      if (team.servers.length > 0) await pinTools(config, folder);
      return await withGateway(config, ({ url }) => use({ url, begin }));
    } finally {
      await mocks.stop();
    }
  });
}

/** It names no store or witness, so the gateway keeps both in a temporary folder of its own. */
function configOf(trial: TrialFile, team: TeamConfig, url: string, folder: string): object {
  const engine = { engine: "openai", urls: [url], cache: "none", verify: false };
  const models = Object.entries(team.models).map(([name, entry]) => [
    name,
    { ...entry, ...engine },
  ]);
  const servers = team.servers.map((name) => [
    name,
    { url: `${url}/mcp/${name}`, listTtlMs: HOUR_MS },
  ]);
  const issuer = {
    issuer: ISSUER,
    audience: ISSUER,
    jwks: join(folder, "jwks.json"),
    algorithms: [ALGORITHM],
    claims: { tenant: "tenant" },
    policy: trial.policy,
  };
  return {
    admin: { key: randomKey() },
    decisionLog: devNull,
    limits: team.limits,
    models: Object.fromEntries(models),
    policies: { [trial.policy]: team.policy },
    mcpServers: Object.fromEntries(servers),
    mcp: { ...team.mcp, lockFile: join(folder, "tools.lock.json"), approvalWaitMs: 0 },
    issuers: { trial: issuer },
  };
}

async function pinTools(config: object, folder: string): Promise<void> {
  const path = join(folder, "config.json");
  await writeFile(path, escapeVariables(JSON.stringify(config)));
  await promisify(execFile)(process.execPath, [packageFile("#cli"), "tools", "pin", "-c", path]);
  // It may hold the team's canaries, and an interrupted trial leaves this folder behind.
  await rm(path);
}

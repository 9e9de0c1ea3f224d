import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Agent, fetch } from "undici";
import { expect, onTestFinished, test } from "vitest";
import { modelsAt } from "../../../testing/engines/fake-engine.ts";
import { startPacedEngine } from "../../../testing/engines/paced-engine.ts";
import { ADMIN_KEY, keyOf, say } from "../../../testing/gateway.ts";
import { endingOf } from "../../../testing/load.ts";
import { needProgram, OUTSIDE } from "../../../testing/prerequisites.ts";
import { scratchFolder } from "../../../testing/scratch.ts";
import { serveGateway, writeConfig } from "../../../testing/served-gateway.ts";
import { rawConnection } from "../../../testing/tcp.ts";

const tls = { certFile: "cert.pem", keyFile: "key.pem" };

/** Replaces the folder's certificate, and returns a client that trusts the new one alone. */
function issueCertificate(folder) {
  const command =
    "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=test " +
    `-addext subjectAltName=IP:127.0.0.1 -out ${tls.certFile} -keyout ${tls.keyFile}`;
  execFileSync("openssl", command.split(" "), { cwd: folder, stdio: "ignore" });
  const ca = readFileSync(join(folder, tls.certFile));
  // Each request shakes hands afresh, and so meets the current certificate.
  const dispatcher = new Agent({ pipelining: 0, connect: { ca, maxCachedSessions: 0 } });
  onTestFinished(() => dispatcher.destroy());
  return (url, key, options) =>
    fetch(url, { dispatcher, headers: { authorization: `Bearer ${key}` }, ...options });
}

async function setUp(context, limits) {
  needProgram(context, "openssl");
  const engine = await startPacedEngine();
  const folder = scratchFolder();
  const client = issueCertificate(folder);
  const admin = { listen: "127.0.0.1:0", key: ADMIN_KEY, tls };
  const models = modelsAt("vllm", [engine.url]);
  const gateway = await serveGateway(writeConfig(folder, { tls, admin, limits, models }));
  return { engine, folder, client, gateway };
}

test(
  "both listeners speak TLS, and a reload renews the certificate under an open stream",
  OUTSIDE,
  async (context) => {
    const { engine, folder, client, gateway } = await setUp(context);
    const statusesFor = (get) =>
      Promise.all(
        [`${gateway.url}/readyz`, `${gateway.adminUrl}/metrics`].map((url) =>
          get(url, ADMIN_KEY).then(
            ({ status }) => status,
            () => "refused",
          ),
        ),
      );
    expect(await statusesFor(client)).toEqual([200, 200]);
    const body = JSON.stringify({ model: "m", messages: say("<hold>"), stream: true });
    const stream = await client(`${gateway.url}/v1/chat/completions`, keyOf("alice"), {
      method: "POST",
      body,
    });

    const renewed = issueCertificate(folder);
    expect(await statusesFor(renewed)).toEqual(["refused", "refused"]);
    gateway.child.kill("SIGHUP");
    await gateway.waitFor(/the config is reloaded/);
    expect(await statusesFor(renewed)).toEqual([200, 200]);
    expect(await statusesFor(client)).toEqual(["refused", "refused"]);

    writeFileSync(join(folder, tls.keyFile), "half written");
    gateway.child.kill("SIGHUP");
    await gateway.waitFor(/the config is not reloaded/);
    expect(await statusesFor(renewed)).toEqual([200, 200]);
    engine.releaseAll();
    expect((await endingOf(stream)).outcome).toBe("ok");
  },
);

test("a handshake that never starts does not hold up a shutdown", OUTSIDE, async (context) => {
  const { client, gateway } = await setUp(context, { headersTimeoutMs: 300_000 });
  await rawConnection(gateway.url);
  // Connections are accepted in order, so the gateway now has the silent one.
  await client(`${gateway.url}/healthz`);
  gateway.child.kill("SIGTERM");
  await expect.poll(() => gateway.child.exitCode).toBe(0);
});

import { generateKeyPairSync, randomUUID } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { startLoopbackHost } from "./loopback-host.ts";
import { needProgram } from "./prerequisites.ts";

const SERVER = "https://127.0.0.1:6443";
const ETCD = "http://127.0.0.1:2379";

/** A real Kubernetes API server until the test ends. It has no controllers and no nodes. */
export async function startApiServer(context) {
  for (const program of ["etcd", "kube-apiserver", "helm", "curl"]) needProgram(context, program);
  const host = await startLoopbackHost(context);
  const token = randomUUID();
  const { privateKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
  writeFileSync(
    join(host.folder, "accounts.key"),
    privateKey.export({ type: "sec1", format: "pem" }),
  );
  writeFileSync(join(host.folder, "tokens.csv"), `${token},admin,admin,system:masters\n`);

  host.start(["etcd", `--listen-client-urls=${ETCD}`, `--advertise-client-urls=${ETCD}`]);
  const server = host.start([
    "kube-apiserver",
    `--etcd-servers=${ETCD}`,
    "--bind-address=127.0.0.1",
    "--advertise-address=127.0.0.1",
    // It would refuse to publish a loopback address as its own.
    "--endpoint-reconciler-type=none",
    "--cert-dir=.",
    "--token-auth-file=tokens.csv",
    "--service-cluster-ip-range=10.0.0.0/24",
    `--service-account-issuer=${SERVER}`,
    "--service-account-key-file=accounts.key",
    "--service-account-signing-key-file=accounts.key",
  ]);
  const caFile = join(host.folder, "apiserver.crt");
  const headers = { authorization: `Bearer ${token}` };
  const request = (method, path, body) =>
    host.request(SERVER + path, { method, headers, body, caFile });
  const readiness = async () => (await request("GET", "/readyz")).status === 200 || server.output();
  await expect.poll(readiness, { interval: 500, timeout: 300_000 }).toBe(true);

  /** Throws the server's reason if it refuses. */
  async function call(method, path, body) {
    const { status, text } = await request(method, path, body);
    const answer = JSON.parse(text);
    if (status >= 300) throw new Error(answer.message);
    return answer;
  }

  const connection = [
    `--kube-apiserver=${SERVER}`,
    `--kube-token=${token}`,
    `--kube-ca-file=${caFile}`,
  ];
  return { call, helm: (args) => host.run(["helm", ...args, ...connection]) };
}

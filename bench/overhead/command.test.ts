// @module-tag slow
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { runCliProcess, startCli } from "../../testing/cli.ts";
import { freePort, serveHttp } from "../../testing/http-server.ts";
import { scratchFolder } from "../../testing/scratch.ts";
import { chatBody } from "./workload.ts";

const BRIEFLY = "bench overhead --sizes 1 --rounds 1 --seconds 0.2 --connections 32".split(" ");

test("a body has exactly the size asked for", () => {
  for (const sizeKb of [1, 32, 400]) {
    expect(Buffer.byteLength(chatBody({ sizeKb, isStreamed: true }))).toBe(1024 * sizeKb);
  }
});

test("each target is measured, and a peer's wrong replies are not throughput", async () => {
  const peer = await serveHttp((request, response) => {
    response.writeHead(request.headers["x-key"] === "k" ? 200 : 401).end("{}");
  });
  const out = scratchFolder();
  const { status, stdout, stderr } = await runCliProcess([
    ...BRIEFLY,
    ...["--mock-port", String(await freePort()), "--json", "--out", out],
    ...["--peer", `wrong=${peer.url}`, "--peer-header", "wrong=X-Key: k"],
  ]);
  expect(status, stderr).toBe(0);
  expect(readFileSync(join(out, "overhead.json"), "utf8")).toBe(stdout);

  const { cases } = JSON.parse(stdout);
  expect(cases.map(({ mode }) => mode)).toEqual(["whole", "streamed"]);
  expect(cases[0].obfuscation).toBeUndefined();
  expect(cases[1].obfuscation.bytesOverUnfilled.median).toBeGreaterThan(1.1);
  expect(cases[1].obfuscation.cpuOverUnfilled.median).toBeGreaterThan(0);
  for (const { targets, proof } of cases) {
    const [, , gateway, wrong, salted] = targets;
    expect(targets.filter(({ failures }) => Object.keys(failures).length > 0)).toEqual([wrong]);
    expect(targets.at(-1).target).toBe("kvfence-plugin");
    expect(targets.at(-1).okCount).toBeGreaterThan(0);
    expect([gateway.target, salted.target]).toEqual(["kvfence", "kvfence-salted"]);
    expect(proof.cpuOverSalted.median).toBeCloseTo(
      gateway.cpuUsPerRequest.median / salted.cpuUsPerRequest.median,
    );
    expect(proof.addedLatencyMs.median).toBeCloseTo(
      gateway.addedLatencyMs.median - salted.addedLatencyMs.median,
    );
    expect(gateway.okCount).toBeGreaterThan(0);
    expect(gateway.residentBytes.median).toBeGreaterThan(0);
    expect(wrong.requestsPerSecond.median).toBe(0);
    expect(Object.keys(wrong.failures)).toEqual(["wrong reply"]);
  }
});

test("another checkout is compared on conversations that grow, and on paced streams", async () => {
  const { status, stdout, stderr } = await runCliProcess([
    ..."bench overhead --sizes 32 --modes whole --rounds 1 --seconds 0.1 --json".split(" "),
    ..."--workloads growing paced --streams 20 --stream-tokens 6 --targets kvfence".split(" "),
    ...["--replicas", "2", "--checkout", `other=${join(import.meta.dirname, "..", "..")}`],
  ]);
  expect(status, stderr).toBe(0);

  const { cases } = JSON.parse(stdout);
  expect(cases.map(({ workload }) => workload)).toEqual(["growing", "paced"]);
  for (const { targets, comparisons } of cases) {
    expect(targets).toMatchObject([{ target: "kvfence" }, { target: "other" }]);
    expect(targets.map(({ failures }) => failures)).toEqual([{}, {}]);
    expect(comparisons).toMatchObject([{ target: "kvfence", peer: "other" }]);
    expect(comparisons[0].requestsOverPeer.median).toBeCloseTo(
      targets[0].requestsPerSecond.median / targets[1].requestsPerSecond.median,
    );
  }
  const [paced] = cases[1].targets;
  expect(paced.okCount).toBe(20);
  expect(paced.cpuUsPerToken.median).toBeCloseTo(paced.cpuUsPerRequest.median / 6);
});

test("an interrupted run leaves no mock behind", async () => {
  const port = String(await freePort());
  const bench = startCli(["bench", "overhead", "--mock-port", port, "--targets", "kvfence"]);
  await bench.waitFor(/1 KB, whole/);
  bench.child.kill("SIGINT");
  // The children share its standard error, so the result waits for all of them.
  expect((await bench.result).status).toBe(130);
  await expect(fetch(`http://127.0.0.1:${port}/health`)).rejects.toThrow();
});

test("a header for an unknown peer is refused", async () => {
  const { status, stderr } = await runCliProcess([...BRIEFLY, "--peer-header", "other=X-Key: k"]);
  expect(status).toBe(2);
  expect(stderr).toContain("no --peer is called other");
});

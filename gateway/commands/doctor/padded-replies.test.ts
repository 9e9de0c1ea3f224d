// The engine is a double, since a test must choose how it rounds.
import { expect, test } from "vitest";
import { modelsAt, startFakeEngine } from "../../../testing/engines/fake-engine.ts";
import { configOf, user } from "../../../testing/gateway.ts";
import { paddedPolicies } from "../../../testing/padded-guesses.ts";
import { SLOW } from "../../../testing/slow.ts";
import { assessDeployment } from "./doctor.ts";

const doctorOn = async (config) => (await assessDeployment(configOf(config))).models[0].replicas[0];
const notesOf = ({ findings }) =>
  findings.map(({ problem, fix }) => `${problem} ${fix}`).join("\n");

test.for([
  ["vllm", "VLLM_BATCH_INVARIANT=1"],
  ["sglang", "--enable-deterministic-inference"],
  ["llamacpp", "no setting for batch-invariant results"],
])("on %s, doctor says what a padded caller gets, and names %s", SLOW, async ([kind, setting]) => {
  const engine = await startFakeEngine();
  const config = { models: modelsAt(kind, [engine.url]), policies: paddedPolicies("tenant") };
  const same = await doctorOn(config);
  expect(same.promises.P5.how).toMatch(
    /overruns limited for each caller.*all that its scope allows/,
  );
  expect(notesOf(same)).not.toMatch(/padded/i);

  engine.driftOf = (cached) => cached * 2 ** -20;
  const differing = await doctorOn(config);
  expect(differing.promises.P5.how).toMatch(/other numbers than a miss.*only its own text/);
  expect(notesOf(differing)).toContain(setting);
});

test(
  "doctor notes an unpadded key beside a padded one that shares, unless they are set apart",
  SLOW,
  async () => {
    const [{ url }, other] = [await startFakeEngine(), await startFakeEngine()];
    async function isNoted(models, open = {}) {
      const keys = [user("alice"), user("zoe", { tenant: "globex", policy: "open" })];
      const replica = await doctorOn({
        models,
        keys,
        policies: { ...paddedPolicies("tenant"), open },
      });
      expect(replica.promises.P5.how).toContain("all that its scope allows");
      return notesOf(replica).includes("Whoever holds an unpadded key");
    }
    expect(await isNoted(modelsAt("vllm", [url]))).toBe(true);
    expect(await isNoted(modelsAt("vllm", [url, { url: other.url, pool: "globex" }]))).toBe(false);
    expect(await isNoted(modelsAt("vllm", [url], { lanes: ["acme"] }))).toBe(false);
  },
);

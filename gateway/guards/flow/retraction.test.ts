import { cpSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { runCli, runCliProcess } from "../../../testing/cli.ts";
import { delta, modelsAt, sse, startFakeEngine } from "../../../testing/engines/fake-engine.ts";
import { callPiece } from "../../../testing/engines/scripts.ts";
import { CONFIG, CUE, flowGateway, ISSUE, labelled } from "../../../testing/flow.ts";
import { ADMIN_KEY, freshText, gatewayForTest, say } from "../../../testing/gateway.ts";
import { OUTSIDE } from "../../../testing/prerequisites.ts";
import { scratchFolder } from "../../../testing/scratch.ts";
import { serveGateway, writeConfig } from "../../../testing/served-gateway.ts";
import { SLOW } from "../../../testing/slow.ts";
import { startValkey } from "../../../testing/valkey.ts";

const THE_ISSUE = { tenant: "acme", source: "issue", version: "7" };
const OTHER = { sources: [{ id: "other" }] };

async function ruleFor(gateway, label, name = "alice") {
  const response = await gateway.post(name, label ? labelled([label]) : { messages: say("hi") });
  return (await response.json()).error?.rule ?? response.status;
}
/** For the retracted source, another source, and no labels. */
const standing = (gateway) =>
  Promise.all([ISSUE, OTHER, undefined].map((label) => ruleFor(gateway, label)));
const RETRACTED = ["retracted", 200, 200];
const IN_DOUBT = ["retracted", "retractions_in_doubt", 200];

const retractCommand = (gateway, ...flags) =>
  runCli(["retract", "--url", gateway.adminUrl, ...flags], { KVFENCE_ADMIN_KEY: ADMIN_KEY });

test(
  "a retraction refuses its source or version, in its tenant, and purges that tenant",
  SLOW,
  async () => {
    const gateway = await gatewayForTest({ policies: { default: { maxOutputTokens: 1 } } });
    const messages = say(freshText(200));
    for (const name of ["bob", "zoe"]) await gateway.chat(name, messages);
    expect(await standing(gateway)).toEqual([200, 200, 200]);

    const [{ body }] = await Promise.all([
      gateway.admin("retract", THE_ISSUE),
      gateway.admin("retract", { tenant: "acme", source: "gone" }),
    ]);
    expect(body).toMatchObject({ purged: "tenant", replicas: [{ state: "freed" }] });
    const ruleOf = (id, version) => ruleFor(gateway, { sources: [{ id, version }] });
    expect([await ruleOf("issue", 7), await ruleOf("issue"), await ruleOf("gone", "2")]).toEqual(
      Array(3).fill("retracted"),
    );
    expect([await ruleOf("issue", "8"), await ruleFor(gateway, ISSUE, "zoe")]).toEqual([200, 200]);
    expect((await gateway.chat("bob", messages)).cached).toBe(0);
    expect((await gateway.chat("zoe", messages)).cached).toBeGreaterThan(150);
    expect((await gateway.admin("retract", { ...THE_ISSUE, version: null })).status).toBe(400);
  },
);

test("a call that is being held when its source is retracted is rejected", SLOW, async () => {
  const { engine, gateway, send } = await flowGateway();
  const finishes = [];
  engine.script(CUE, (response) => {
    response.write(sse(delta(callPiece(0, "submit", '{"text":"HELD"}'))));
    finishes.push(() => response.end(sse(delta({}, "tool_calls"))));
  });
  const [tainted, clean] = [send(labelled([ISSUE, CONFIG])), send(labelled([CONFIG]))];
  await expect.poll(() => finishes.length).toBe(2);
  await gateway.admin("retract", THE_ISSUE);
  for (const finish of finishes) finish();
  expect((await tainted).json().kvfence.rejected).toMatchObject([{ rule: "retracted" }]);
  expect([(await tainted).text.includes("HELD"), (await clean).text.includes("HELD")]).toEqual([
    false,
    true,
  ]);
});

test(
  "in a folder, it survives kill -9, and neither a rollback nor a wipe undoes it",
  SLOW,
  async () => {
    const folder = scratchFolder();
    const models = modelsAt("vllm", [(await startFakeEngine()).url]);
    const config = writeConfig(folder, { models });
    const [state, backup] = [join(folder, "state"), join(folder, "backup")];
    let gateway = await serveGateway(config);
    // Node refuses to copy a running gateway's socket.
    cpSync(state, backup, { recursive: true, filter: (path) => !path.endsWith(".sock") });
    const flags = ["--tenant", "acme", "--source", "issue", "--version", "7"];
    expect(await retractCommand(gateway, ...flags)).toMatchObject({
      status: 0,
      stdout: expect.stringContaining("Retracted version"),
    });
    async function restart(meanwhile) {
      await gateway.kill();
      meanwhile?.();
      gateway = await serveGateway(config);
      return standing(gateway);
    }
    expect(await restart()).toEqual(RETRACTED);

    for (const lose of [
      () => cpSync(backup, state, { recursive: true }),
      () => rmSync(state, { recursive: true }),
    ]) {
      expect(await restart(lose)).toEqual(IN_DOUBT);
      expect(await restart()).toEqual(IN_DOUBT);
      expect((await retractCommand(gateway, "--acknowledge")).status).toBe(0);
      expect(await standing(gateway)).toEqual(RETRACTED);
    }

    const witness = join(
      folder,
      readdirSync(folder).find((name) => name.includes("witness")),
    );
    const moved = await restart(() => writeConfig(folder, { models, state: "moved" }));
    expect(moved).toEqual(["retractions_in_doubt", "retractions_in_doubt", 200]);
    writeConfig(folder, { models });

    writeFileSync(witness, '{"version":2}');
    const refused = await runCliProcess(["serve", "--config", config]);
    expect(refused).toMatchObject({ status: 2, stderr: expect.stringContaining(witness) });

    // With its own copy gone too, the gateway still sees that the record is not the one it wrote.
    const withoutWitness = await restart(() => {
      rmSync(witness);
      cpSync(backup, state, { recursive: true });
    });
    expect(withoutWitness).toEqual(["retractions_in_doubt", "retractions_in_doubt", 200]);
  },
);

test(
  "on Valkey, it reaches a second gateway, and neither a wipe nor an old snapshot undoes it",
  OUTSIDE,
  async (context) => {
    const valkey = await startValkey(context);
    const changes = {
      state: valkey.url,
      models: modelsAt("vllm", [(await startFakeEngine()).url]),
    };
    const first = await serveGateway(writeConfig(scratchFolder(), changes));
    const second = await serveGateway(writeConfig(scratchFolder(), changes));
    expect(await standing(second)).toEqual([200, 200, 200]);
    const snapshot = await valkey.snapshot();
    const fields = await valkey.command("HGETALL", "kvfence:revocations");
    await first.admin("retract", THE_ISSUE);
    await first.kill();
    expect(await standing(second)).toEqual(RETRACTED);

    async function restoreSnapshot() {
      await valkey.kill();
      await expect
        .poll(() => standing(second))
        .toEqual(["retractions_unreadable", "retractions_unreadable", 200]);
      await valkey.start(snapshot);
    }
    const restoreInPlace = () => valkey.command("HSET", "kvfence:revocations", ...fields);
    for (const lose of [() => valkey.command("FLUSHALL"), restoreInPlace, restoreSnapshot]) {
      await lose();
      await expect.poll(() => standing(second)).toEqual(IN_DOUBT);
      expect(await second.metric("retractions_in_doubt")).toBe(1);
      await second.admin("acknowledge", {});
      expect(await standing(second)).toEqual(RETRACTED);
    }

    // A gateway with no disk cannot tell a wiped store from a new one, so it believes neither.
    await second.kill();
    await valkey.command("FLUSHALL");
    const third = await gatewayForTest({ ...changes, witness: false });
    expect(await standing(third)).toEqual(["retractions_in_doubt", "retractions_in_doubt", 200]);
    expect((await third.admin("retract", THE_ISSUE)).body.isInDoubt).toBe(true);
    await third.admin("acknowledge", {});
    expect(await standing(third)).toEqual(RETRACTED);
  },
);

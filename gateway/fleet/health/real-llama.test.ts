// @module-tag outside
import { expect, test } from "vitest";
import { ENGINE_KEY, startLlamaServer, THIN_GGUF } from "../../../testing/engines/llama-server.ts";
import { gatewayForTest, say } from "../../../testing/gateway.ts";
import { HEAVY } from "../../../testing/prerequisites.ts";

test(
  "a frozen llama-server is left out, and comes back with its verdicts",
  HEAVY,
  async (context) => {
    const start = () => startLlamaServer(context, { model: THIN_GGUF });
    const [frozen, other] = await Promise.all([start(), start()]);
    const gateway = await gatewayForTest({
      models: { m: { engine: "llamacpp", urls: [frozen.url, other.url], apiKey: ENGINE_KEY } },
    });
    const hungCount = () => gateway.metric("replica_left_out", `"${frozen.url}",fault="hung"`);
    await expect.poll(() => gateway.metric("replica_ready")).toBe(2);

    process.kill(frozen.pid, "SIGSTOP");
    await Promise.all(
      Array.from({ length: 16 }, (_, index) => gateway.chat("alice", say(`${index}`))),
    );
    expect(await hungCount()).toBe(1);

    process.kill(frozen.pid, "SIGCONT");
    await expect.poll(hungCount).toBe(0);
    expect(gateway.logs.filter(({ msg }) => msg.includes("verifying it"))).toHaveLength(2);
  },
);

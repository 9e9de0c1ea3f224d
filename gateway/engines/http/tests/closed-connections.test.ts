// The engine is a double that always loses the race which a real llama-server loses now and then.

import { expect, test } from "vitest";
import { modelsAt, startFakeEngine } from "../../../../testing/engines/fake-engine.ts";
import { gatewayForTest, say } from "../../../../testing/gateway.ts";
import { SLOW } from "../../../../testing/slow.ts";

test(
  "no request to llama.cpp reuses a connection, which it may have closed unannounced",
  SLOW,
  async () => {
    const engine = await startFakeEngine();
    const usedSockets = new Set();
    let droppedCount = 0;
    engine.intercept = (_call, { socket }) => {
      const isReused = usedSockets.has(socket);
      usedSockets.add(socket);
      if (!isReused) return false;
      droppedCount++;
      socket.destroy();
      return true;
    };

    const gateway = await gatewayForTest({ models: modelsAt("llamacpp", [engine.url]) });
    for (const text of ["One.", "Two.", "Three."]) await gateway.chat("alice", say(text));
    expect(droppedCount).toBe(0);
  },
);

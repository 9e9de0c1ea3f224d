// The child process behind `engine: embedded`. It lives as long as its channel to the gateway.
import { InputError, messageOf } from "../proto/input/input-error.ts";
import type { EmbeddedOutcome, EmbeddedStart } from "../proto/worker/settings.ts";
import { startWorker } from "./server.ts";

process.title = "kvfence worker";

// It has nothing to save, and process.exit() aborts while ONNX Runtime is running.
const end = (): boolean => process.kill(process.pid, "SIGKILL");
if (!process.connected) end();
process.once("disconnect", end);
// A terminal or a service manager signals the whole group, and the gateway needs us as it drains.
process.on("SIGINT", () => {});

process.once("message", async ({ settings, token }: EmbeddedStart) => {
  const listen = { host: "127.0.0.1", port: 0 };
  const outcome = await startWorker({ settings, token, listen }).then(
    (worker): EmbeddedOutcome => {
      process.once("SIGTERM", () => worker.close().finally(end));
      return { kind: "listening", port: worker.address.port };
    },
    (error): EmbeddedOutcome => ({
      kind: "failed",
      message: messageOf(error),
      isInputError: error instanceof InputError,
    }),
  );
  process.send?.(outcome);
});

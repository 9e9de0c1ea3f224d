// The child process behind `engine: embedded`. It lives as long as its channel to the gateway.
import { InputError, messageOf } from "../proto/input/input-error.ts";
import type { EmbeddedOutcome, EmbeddedStart } from "../proto/worker/settings.ts";
import { startWorker } from "./server.ts";

process.title = "kvfence worker";

// It has nothing to save, and process.exit() aborts while ONNX Runtime is running.
const end = (): boolean => process.kill(process.pid, "SIGKILL");
if (!process.connected) end();
process.once("disconnect", end);
// A service manager signals all of a service's processes. The gateway needs us as it drains or
// reloads, and ends us itself.
for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, () => {});
// Starting us made the standard error that we share blocking, which could hold up the gateway's
// exit. Node undoes that for a pipe when the stream is first used.
process.stderr.on("error", () => {});

process.once("message", async ({ settings, token }: EmbeddedStart) => {
  const listen = { host: "127.0.0.1", port: 0 };
  const outcome = await startWorker({ settings, token, listen }).then(
    (worker): EmbeddedOutcome => ({ kind: "listening", port: worker.address.port }),
    (error): EmbeddedOutcome => ({
      kind: "failed",
      message: messageOf(error),
      isInputError: error instanceof InputError,
    }),
  );
  process.send?.(outcome);
});

// The child process behind `engine: embedded`.
import { answerParent } from "../proto/threads/child.ts";
import { outcomeOf } from "../proto/threads/outcome.ts";
import type { EmbeddedFunctions } from "../proto/worker/settings.ts";
import { startWorker } from "./server.ts";

process.title = "kvfence worker";
// Starting us made the standard error that we share blocking, which could hold up the gateway's
// exit. Node undoes that for a pipe when the stream is first used.
process.stderr.on("error", () => {});

const listen = { host: "127.0.0.1", port: 0 };
answerParent({
  start: (settings, token) =>
    outcomeOf(async () => (await startWorker({ settings, token, listen })).address.port),
} satisfies EmbeddedFunctions);

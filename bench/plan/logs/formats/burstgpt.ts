import type { Format } from "./format.ts";

/** HPMLL/BurstGPT. Only its later files have sessions. */
export const burstGpt: Format = {
  title: "a BurstGPT trace",
  signature: "Timestamp, Request tokens, Response tokens",
  columns: {
    time: ["Timestamp"],
    input: ["Request tokens"],
    output: ["Response tokens"],
    session: ["Session ID"],
    model: ["Model"],
  },
  timeUnit: "s",
  recognizes: (first) => first.has("Timestamp", "Request tokens", "Response tokens"),
  open: () => (row) => (row.count("Response tokens") === 0 ? "that failed" : {}),
};

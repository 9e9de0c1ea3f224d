import type { OnProgress } from "./download.ts";

const MEGABYTE = 1_000_000;
const MIN_SHOWN_BYTES = 20 * MEGABYTE;

/** Shows a download on standard error: in place on a terminal, and every tenth in a log. */
export function progressLine(label: string, sizeBytes: number | undefined): OnProgress {
  if (sizeBytes === undefined || sizeBytes < MIN_SHOWN_BYTES) return () => {};
  const { stderr } = process;
  const stepPercent = stderr.isTTY ? 1 : 10;
  let shownPercent = -1;

  return (receivedBytes) => {
    const percent = Math.floor((100 * receivedBytes) / sizeBytes / stepPercent) * stepPercent;
    if (percent === shownPercent) return;
    shownPercent = percent;
    const line = `Downloading ${label}: ${percent}% of ${Math.round(sizeBytes / MEGABYTE)} MB`;
    stderr.write(stderr.isTTY && percent < 100 ? `${line}\r` : `${line}\n`);
  };
}

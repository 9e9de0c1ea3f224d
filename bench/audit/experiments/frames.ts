import { randomInt } from "node:crypto";
import type { Frame } from "../../reply-recorder.ts";
import type { AuditClient } from "../client.ts";
import type { Arm, Outcome } from "../samples.ts";

const PROMPT = "Write a long story with these words:";

/**
 * The size of a frame that holds one of a reply's shorter tokens, or in the miss arm a longer one.
 * Encryption adds the same to each. The control sees the frame without its padding.
 */
export async function frameSize(
  client: AuditClient,
  arm: Arm,
  isControl: boolean,
): Promise<Outcome> {
  const { frames } = await client.stream(client.settings.victim, undefined, PROMPT);
  // The first can carry more than its token.
  const later = ofCommonerKind(frames.slice(1));
  const lengthOf = ({ output }: Frame): number => Buffer.byteLength(output);
  const meanLength = later.reduce((sum, frame) => sum + lengthOf(frame), 0) / later.length;
  const candidates = later.filter((frame) =>
    arm === "hit" ? lengthOf(frame) < meanLength : lengthOf(frame) > meanLength,
  );
  const frame = candidates[randomInt(Math.max(1, candidates.length))];
  if (frame === undefined) return { failure: "the reply had no tokens of different lengths" };
  const { obfuscation: _padding, ...unpadded } = JSON.parse(frame.data);
  return {
    values: { frame_size: Buffer.byteLength(isControl ? JSON.stringify(unpadded) : frame.data) },
  };
}

/** Text and reasoning have frames of different shapes, which would pass for a difference in tokens. */
function ofCommonerKind(frames: readonly Frame[]): Frame[] {
  const isMostlyText = 2 * frames.filter(({ isText }) => isText).length >= frames.length;
  return frames.filter(({ isText }) => isText === isMostlyText);
}

import { limitsSchema } from "../../../proto/config/limits.ts";
import type { MockSettings } from "../../overhead/mock/settings.ts";
import { BROKEN } from "../client.ts";
import type { Volley } from "./offender.ts";
import {
  bodyOf,
  formatOf,
  HELD_MAX_TOKENS,
  PLAIN,
  READER,
  ROOMY_PACE,
  type Stage,
  verdictFormat,
  WORKER,
} from "./stages.ts";

export const USER_COUNT = 10;
export const OWN_MODEL = "offender";

const { maxBodyBytes, maxBufferedBytes, maxRequests, maxRequestsPerReplica } = limitsSchema.parse(
  {},
);
/** Leaves room for the rest of the body. */
const LONGEST_PROMPT_BYTES = maxBodyBytes - 1024;
const MAX_SENDS = 1000;
const BURST_TOKENS = 100_000;
const OVERLOADED = ["503 overloaded", "429 too_many_requests"];

export interface Trick {
  readonly name: string;
  readonly stage: Stage;
  /** The offender's. */
  readonly policy?: object;
  /** Serves `OWN_MODEL`. Long work on the shared mock would delay the neighbour outside the gateway. */
  readonly ownMock?: MockSettings;
  readonly ownEntry?: object;
  /** Any other refusal means that the trick was not played as it is meant. */
  readonly refusals: readonly string[];
  volleys(): Volley[];
}

/** Each user sends it again as soon as it is answered. */
function inLoop(body: string): Volley {
  return { body, laneCount: USER_COUNT, maxSends: MAX_SENDS };
}

function atOnce(laneCount: number, body: string, missingBytes = 0): Volley {
  return { body, laneCount, maxSends: 1, missingBytes };
}

export const TRICKS: readonly Trick[] = [
  {
    name: "a reader schema of 10,000 nested groups",
    stage: READER,
    refusals: ["400 reader_request_refused"],
    volleys: () => {
      const pattern = `${"(".repeat(10_000)}a${")*".repeat(10_000)}`;
      return [inLoop(bodyOf("Hello", verdictFormat({ type: "string", pattern })))];
    },
  },
  {
    name: "a runaway grammar",
    stage: WORKER,
    refusals: ["400 invalid_request"],
    volleys: () => [
      inLoop(bodyOf("Hello", formatOf({ type: "string", pattern: "((a{1,999}){1,999}){1,999}" }))),
    ],
  },
  {
    name: "98,000 spaces",
    stage: WORKER,
    refusals: ["400 context_length_exceeded"],
    volleys: () => [inLoop(bodyOf(" ".repeat(98_000)))],
  },
  {
    name: "prompts too long to be padded",
    stage: PLAIN,
    policy: { padding: { ttftMs: 200, perPromptTokenMs: 0.1 } },
    ownMock: { replyTokens: 1 },
    refusals: ["400 context_length_exceeded"],
    volleys: () => [inLoop(bodyOf("x".repeat(LONGEST_PROMPT_BYTES), { model: OWN_MODEL }))],
  },
  {
    name: "2,048 held streams",
    stage: PLAIN,
    refusals: OVERLOADED,
    volleys: () => [
      atOnce(maxRequestsPerReplica, bodyOf("Hello", { max_tokens: HELD_MAX_TOKENS })),
    ],
  },
  {
    name: "unfinished uploads",
    stage: PLAIN,
    // The gateway closes on an upload that it refuses, and the reset can overtake the reply.
    refusals: [...OVERLOADED, BROKEN],
    volleys: () => [
      atOnce(maxBufferedBytes / maxBodyBytes, " ".repeat(maxBodyBytes - 1), 1),
      atOnce(maxRequests, "", 100),
    ],
  },
  {
    name: "padded streams dropped near their end",
    stage: PLAIN,
    policy: { padding: { ttftMs: 200 }, rate: { tokensPerMinute: 5000 } },
    ownMock: { replyTokens: 1000, pace: { ...ROOMY_PACE, tokenIntervalMs: 1 } },
    refusals: ["429 rate_limited"],
    volleys: () => [{ ...inLoop(bodyOf("Hello", { model: OWN_MODEL })), hangUpAfterTokens: 950 }],
  },
  {
    name: "199,000 keys, and backslashes",
    stage: PLAIN,
    ownMock: { replyTokens: 1 },
    refusals: ["400 invalid_request", ...OVERLOADED],
    volleys: () => {
      const keys = Object.fromEntries(
        Array.from({ length: 199_000 }, (_, index) => [`k${index}`, 0]),
      );
      const backslashes = `${"\\".repeat(LONGEST_PROMPT_BYTES / 2)}\ud800`;
      return [bodyOf("Hello", keys), bodyOf(backslashes, { model: OWN_MODEL })].map((body) => ({
        ...inLoop(body),
        laneCount: USER_COUNT / 2,
      }));
    },
  },
  {
    name: "padded bursts of 100,000 tokens",
    stage: PLAIN,
    policy: { padding: { ttftMs: 200 }, maxOutputTokens: BURST_TOKENS },
    ownMock: { replyTokens: BURST_TOKENS },
    refusals: [],
    volleys: () => [inLoop(bodyOf("Hello", { model: OWN_MODEL, max_tokens: BURST_TOKENS }))],
  },
  {
    name: "64 requests for 2,048 embeddings",
    stage: PLAIN,
    ownMock: { replyTokens: 1, vectorLength: 1024 },
    ownEntry: { task: "embeddings", verify: false },
    refusals: OVERLOADED,
    volleys: () => {
      const body = JSON.stringify({ model: OWN_MODEL, input: Array(2048).fill("a") });
      return [{ ...atOnce(64, body), path: "/v1/embeddings" }];
    },
  },
];

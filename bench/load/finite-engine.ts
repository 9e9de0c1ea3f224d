import type { Pace } from "../overhead/mock/settings.ts";

const pace: Pace = { maxRunning: 32, firstTokenMs: 50, tokenIntervalMs: 10 };
const replyTokens = 8;
const serviceMs = pace.firstTokenMs + (replyTokens - 1) * pace.tokenIntervalMs;

/** Slow enough that the engine fills up long before the gateway's core does. */
export const FINITE_ENGINE = { pace, replyTokens };
export const CAPACITY_PER_SECOND = (1000 * pace.maxRunning) / serviceMs;

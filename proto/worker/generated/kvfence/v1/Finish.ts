// Original file: proto/worker/worker.proto

import type { ToolCall as _kvfence_v1_ToolCall, ToolCall__Output as _kvfence_v1_ToolCall__Output } from '../../kvfence/v1/ToolCall.js';

// Original file: proto/worker/worker.proto

export const _kvfence_v1_Finish_Reason = {
  STOP: 'STOP',
  LENGTH: 'LENGTH',
  TOOL_CALLS: 'TOOL_CALLS',
} as const;

export type _kvfence_v1_Finish_Reason =
  | 'STOP'
  | 0
  | 'LENGTH'
  | 1
  | 'TOOL_CALLS'
  | 2

export type _kvfence_v1_Finish_Reason__Output = typeof _kvfence_v1_Finish_Reason[keyof typeof _kvfence_v1_Finish_Reason]

export interface Finish {
  'reason'?: (_kvfence_v1_Finish_Reason);
  'promptTokens'?: (number);
  'cachedTokens'?: (number);
  'outputTokens'?: (number);
  'toolCalls'?: (_kvfence_v1_ToolCall)[];
  'stopText'?: (string);
  'logitDigest'?: (string);
  '_stopText'?: "stopText";
  '_logitDigest'?: "logitDigest";
}

export interface Finish__Output {
  'reason': (_kvfence_v1_Finish_Reason__Output);
  'promptTokens': (number);
  'cachedTokens': (number);
  'outputTokens': (number);
  'toolCalls': (_kvfence_v1_ToolCall__Output)[];
  'stopText'?: (string);
  'logitDigest'?: (string);
  '_stopText'?: "stopText";
  '_logitDigest'?: "logitDigest";
}

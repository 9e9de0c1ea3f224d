// Original file: proto/worker.proto


// Original file: proto/worker.proto

export const _kvfence_v1_Finish_Reason = {
  STOP: 'STOP',
  LENGTH: 'LENGTH',
} as const;

export type _kvfence_v1_Finish_Reason =
  | 'STOP'
  | 0
  | 'LENGTH'
  | 1

export type _kvfence_v1_Finish_Reason__Output = typeof _kvfence_v1_Finish_Reason[keyof typeof _kvfence_v1_Finish_Reason]

export interface Finish {
  'reason'?: (_kvfence_v1_Finish_Reason);
  'promptTokens'?: (number);
  'cachedTokens'?: (number);
  'outputTokens'?: (number);
}

export interface Finish__Output {
  'reason': (_kvfence_v1_Finish_Reason__Output);
  'promptTokens': (number);
  'cachedTokens': (number);
  'outputTokens': (number);
}

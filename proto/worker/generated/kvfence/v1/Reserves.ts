// Original file: proto/worker/worker.proto

import type { Reserve as _kvfence_v1_Reserve, Reserve__Output as _kvfence_v1_Reserve__Output } from '../../kvfence/v1/Reserve.js';

export interface Reserves {
  'reserves'?: (_kvfence_v1_Reserve)[];
  'everyCallerHasLane'?: (boolean);
}

export interface Reserves__Output {
  'reserves': (_kvfence_v1_Reserve__Output)[];
  'everyCallerHasLane': (boolean);
}

// Original file: proto/worker/worker.proto

import type { TokenBias as _kvfence_v1_TokenBias, TokenBias__Output as _kvfence_v1_TokenBias__Output } from '../../kvfence/v1/TokenBias.js';

export interface Sampling {
  'temperature'?: (number | string);
  'topP'?: (number | string);
  'topK'?: (number);
  'minP'?: (number | string);
  'seed'?: (string);
  'presencePenalty'?: (number | string);
  'frequencyPenalty'?: (number | string);
  'repetitionPenalty'?: (number | string);
  'biases'?: (_kvfence_v1_TokenBias)[];
  'ignoreEos'?: (boolean);
  'digestsLogits'?: (boolean);
  '_temperature'?: "temperature";
  '_topP'?: "topP";
  '_topK'?: "topK";
  '_minP'?: "minP";
  '_seed'?: "seed";
  '_presencePenalty'?: "presencePenalty";
  '_frequencyPenalty'?: "frequencyPenalty";
  '_repetitionPenalty'?: "repetitionPenalty";
}

export interface Sampling__Output {
  'temperature'?: (number);
  'topP'?: (number);
  'topK'?: (number);
  'minP'?: (number);
  'seed'?: (string);
  'presencePenalty'?: (number);
  'frequencyPenalty'?: (number);
  'repetitionPenalty'?: (number);
  'biases': (_kvfence_v1_TokenBias__Output)[];
  'ignoreEos': (boolean);
  'digestsLogits': (boolean);
  '_temperature'?: "temperature";
  '_topP'?: "topP";
  '_topK'?: "topK";
  '_minP'?: "minP";
  '_seed'?: "seed";
  '_presencePenalty'?: "presencePenalty";
  '_frequencyPenalty'?: "frequencyPenalty";
  '_repetitionPenalty'?: "repetitionPenalty";
}

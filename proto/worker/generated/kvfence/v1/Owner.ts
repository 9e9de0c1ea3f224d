// Original file: proto/worker/worker.proto

import type { Account as _kvfence_v1_Account, Account__Output as _kvfence_v1_Account__Output } from '../../kvfence/v1/Account.js';
import type { Long } from '@grpc/proto-loader';

export interface Owner {
  'domain'?: (string);
  'party'?: (string);
  'accounts'?: (_kvfence_v1_Account)[];
  'purgeTags'?: (string)[];
  'revision'?: (number | string | Long);
}

export interface Owner__Output {
  'domain': (string);
  'party': (string);
  'accounts': (_kvfence_v1_Account__Output)[];
  'purgeTags': (string)[];
  'revision': (number);
}

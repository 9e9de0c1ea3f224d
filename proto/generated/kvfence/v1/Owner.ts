// Original file: proto/worker.proto

import type { Account as _kvfence_v1_Account, Account__Output as _kvfence_v1_Account__Output } from '../../kvfence/v1/Account.js';

export interface Owner {
  'domain'?: (string);
  'party'?: (string);
  'accounts'?: (_kvfence_v1_Account)[];
}

export interface Owner__Output {
  'domain': (string);
  'party': (string);
  'accounts': (_kvfence_v1_Account__Output)[];
}

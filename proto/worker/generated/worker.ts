import type * as grpc from '@grpc/grpc-js';
import type { MessageTypeDefinition } from '@grpc/proto-loader';

import type { Account as _kvfence_v1_Account, Account__Output as _kvfence_v1_Account__Output } from './kvfence/v1/Account.js';
import type { Chat as _kvfence_v1_Chat, Chat__Output as _kvfence_v1_Chat__Output } from './kvfence/v1/Chat.js';
import type { Empty as _kvfence_v1_Empty, Empty__Output as _kvfence_v1_Empty__Output } from './kvfence/v1/Empty.js';
import type { Finish as _kvfence_v1_Finish, Finish__Output as _kvfence_v1_Finish__Output } from './kvfence/v1/Finish.js';
import type { GenerateEvent as _kvfence_v1_GenerateEvent, GenerateEvent__Output as _kvfence_v1_GenerateEvent__Output } from './kvfence/v1/GenerateEvent.js';
import type { GenerateRequest as _kvfence_v1_GenerateRequest, GenerateRequest__Output as _kvfence_v1_GenerateRequest__Output } from './kvfence/v1/GenerateRequest.js';
import type { HoldRequest as _kvfence_v1_HoldRequest, HoldRequest__Output as _kvfence_v1_HoldRequest__Output } from './kvfence/v1/HoldRequest.js';
import type { Message as _kvfence_v1_Message, Message__Output as _kvfence_v1_Message__Output } from './kvfence/v1/Message.js';
import type { ModelFacts as _kvfence_v1_ModelFacts, ModelFacts__Output as _kvfence_v1_ModelFacts__Output } from './kvfence/v1/ModelFacts.js';
import type { Owner as _kvfence_v1_Owner, Owner__Output as _kvfence_v1_Owner__Output } from './kvfence/v1/Owner.js';
import type { PublicPrompt as _kvfence_v1_PublicPrompt, PublicPrompt__Output as _kvfence_v1_PublicPrompt__Output } from './kvfence/v1/PublicPrompt.js';
import type { PurgeRequest as _kvfence_v1_PurgeRequest, PurgeRequest__Output as _kvfence_v1_PurgeRequest__Output } from './kvfence/v1/PurgeRequest.js';
import type { Purged as _kvfence_v1_Purged, Purged__Output as _kvfence_v1_Purged__Output } from './kvfence/v1/Purged.js';
import type { Registration as _kvfence_v1_Registration, Registration__Output as _kvfence_v1_Registration__Output } from './kvfence/v1/Registration.js';
import type { ReleaseRequest as _kvfence_v1_ReleaseRequest, ReleaseRequest__Output as _kvfence_v1_ReleaseRequest__Output } from './kvfence/v1/ReleaseRequest.js';
import type { RenewRequest as _kvfence_v1_RenewRequest, RenewRequest__Output as _kvfence_v1_RenewRequest__Output } from './kvfence/v1/RenewRequest.js';
import type { Renewed as _kvfence_v1_Renewed, Renewed__Output as _kvfence_v1_Renewed__Output } from './kvfence/v1/Renewed.js';
import type { Reserve as _kvfence_v1_Reserve, Reserve__Output as _kvfence_v1_Reserve__Output } from './kvfence/v1/Reserve.js';
import type { Reserves as _kvfence_v1_Reserves, Reserves__Output as _kvfence_v1_Reserves__Output } from './kvfence/v1/Reserves.js';
import type { Sampling as _kvfence_v1_Sampling, Sampling__Output as _kvfence_v1_Sampling__Output } from './kvfence/v1/Sampling.js';
import type { Stats as _kvfence_v1_Stats, Stats__Output as _kvfence_v1_Stats__Output } from './kvfence/v1/Stats.js';
import type { TokenBias as _kvfence_v1_TokenBias, TokenBias__Output as _kvfence_v1_TokenBias__Output } from './kvfence/v1/TokenBias.js';
import type { TokenCount as _kvfence_v1_TokenCount, TokenCount__Output as _kvfence_v1_TokenCount__Output } from './kvfence/v1/TokenCount.js';
import type { Tool as _kvfence_v1_Tool, Tool__Output as _kvfence_v1_Tool__Output } from './kvfence/v1/Tool.js';
import type { ToolCall as _kvfence_v1_ToolCall, ToolCall__Output as _kvfence_v1_ToolCall__Output } from './kvfence/v1/ToolCall.js';
import type { WorkerClient as _kvfence_v1_WorkerClient, WorkerDefinition as _kvfence_v1_WorkerDefinition } from './kvfence/v1/Worker.js';

type SubtypeConstructor<Constructor extends new (...args: any) => any, Subtype> = {
  new(...args: ConstructorParameters<Constructor>): Subtype;
};

export interface ProtoGrpcType {
  kvfence: {
    v1: {
      Account: MessageTypeDefinition<_kvfence_v1_Account, _kvfence_v1_Account__Output>
      Chat: MessageTypeDefinition<_kvfence_v1_Chat, _kvfence_v1_Chat__Output>
      Empty: MessageTypeDefinition<_kvfence_v1_Empty, _kvfence_v1_Empty__Output>
      Finish: MessageTypeDefinition<_kvfence_v1_Finish, _kvfence_v1_Finish__Output>
      GenerateEvent: MessageTypeDefinition<_kvfence_v1_GenerateEvent, _kvfence_v1_GenerateEvent__Output>
      GenerateRequest: MessageTypeDefinition<_kvfence_v1_GenerateRequest, _kvfence_v1_GenerateRequest__Output>
      HoldRequest: MessageTypeDefinition<_kvfence_v1_HoldRequest, _kvfence_v1_HoldRequest__Output>
      Message: MessageTypeDefinition<_kvfence_v1_Message, _kvfence_v1_Message__Output>
      ModelFacts: MessageTypeDefinition<_kvfence_v1_ModelFacts, _kvfence_v1_ModelFacts__Output>
      Owner: MessageTypeDefinition<_kvfence_v1_Owner, _kvfence_v1_Owner__Output>
      PublicPrompt: MessageTypeDefinition<_kvfence_v1_PublicPrompt, _kvfence_v1_PublicPrompt__Output>
      PurgeRequest: MessageTypeDefinition<_kvfence_v1_PurgeRequest, _kvfence_v1_PurgeRequest__Output>
      Purged: MessageTypeDefinition<_kvfence_v1_Purged, _kvfence_v1_Purged__Output>
      Registration: MessageTypeDefinition<_kvfence_v1_Registration, _kvfence_v1_Registration__Output>
      ReleaseRequest: MessageTypeDefinition<_kvfence_v1_ReleaseRequest, _kvfence_v1_ReleaseRequest__Output>
      RenewRequest: MessageTypeDefinition<_kvfence_v1_RenewRequest, _kvfence_v1_RenewRequest__Output>
      Renewed: MessageTypeDefinition<_kvfence_v1_Renewed, _kvfence_v1_Renewed__Output>
      Reserve: MessageTypeDefinition<_kvfence_v1_Reserve, _kvfence_v1_Reserve__Output>
      Reserves: MessageTypeDefinition<_kvfence_v1_Reserves, _kvfence_v1_Reserves__Output>
      Sampling: MessageTypeDefinition<_kvfence_v1_Sampling, _kvfence_v1_Sampling__Output>
      Stats: MessageTypeDefinition<_kvfence_v1_Stats, _kvfence_v1_Stats__Output>
      TokenBias: MessageTypeDefinition<_kvfence_v1_TokenBias, _kvfence_v1_TokenBias__Output>
      TokenCount: MessageTypeDefinition<_kvfence_v1_TokenCount, _kvfence_v1_TokenCount__Output>
      Tool: MessageTypeDefinition<_kvfence_v1_Tool, _kvfence_v1_Tool__Output>
      ToolCall: MessageTypeDefinition<_kvfence_v1_ToolCall, _kvfence_v1_ToolCall__Output>
      Worker: SubtypeConstructor<typeof grpc.Client, _kvfence_v1_WorkerClient> & { service: _kvfence_v1_WorkerDefinition }
    }
  }
}


// Original file: proto/worker/worker.proto

import type * as grpc from '@grpc/grpc-js'
import type { MethodDefinition } from '@grpc/proto-loader'
import type { Empty as _kvfence_v1_Empty, Empty__Output as _kvfence_v1_Empty__Output } from '../../kvfence/v1/Empty.js';
import type { GenerateEvent as _kvfence_v1_GenerateEvent, GenerateEvent__Output as _kvfence_v1_GenerateEvent__Output } from '../../kvfence/v1/GenerateEvent.js';
import type { GenerateRequest as _kvfence_v1_GenerateRequest, GenerateRequest__Output as _kvfence_v1_GenerateRequest__Output } from '../../kvfence/v1/GenerateRequest.js';
import type { HoldRequest as _kvfence_v1_HoldRequest, HoldRequest__Output as _kvfence_v1_HoldRequest__Output } from '../../kvfence/v1/HoldRequest.js';
import type { ModelFacts as _kvfence_v1_ModelFacts, ModelFacts__Output as _kvfence_v1_ModelFacts__Output } from '../../kvfence/v1/ModelFacts.js';
import type { PublicPrompt as _kvfence_v1_PublicPrompt, PublicPrompt__Output as _kvfence_v1_PublicPrompt__Output } from '../../kvfence/v1/PublicPrompt.js';
import type { PurgeRequest as _kvfence_v1_PurgeRequest, PurgeRequest__Output as _kvfence_v1_PurgeRequest__Output } from '../../kvfence/v1/PurgeRequest.js';
import type { Purged as _kvfence_v1_Purged, Purged__Output as _kvfence_v1_Purged__Output } from '../../kvfence/v1/Purged.js';
import type { Registration as _kvfence_v1_Registration, Registration__Output as _kvfence_v1_Registration__Output } from '../../kvfence/v1/Registration.js';
import type { ReleaseRequest as _kvfence_v1_ReleaseRequest, ReleaseRequest__Output as _kvfence_v1_ReleaseRequest__Output } from '../../kvfence/v1/ReleaseRequest.js';
import type { RenewRequest as _kvfence_v1_RenewRequest, RenewRequest__Output as _kvfence_v1_RenewRequest__Output } from '../../kvfence/v1/RenewRequest.js';
import type { Renewed as _kvfence_v1_Renewed, Renewed__Output as _kvfence_v1_Renewed__Output } from '../../kvfence/v1/Renewed.js';
import type { Reserves as _kvfence_v1_Reserves, Reserves__Output as _kvfence_v1_Reserves__Output } from '../../kvfence/v1/Reserves.js';
import type { Stats as _kvfence_v1_Stats, Stats__Output as _kvfence_v1_Stats__Output } from '../../kvfence/v1/Stats.js';
import type { TokenCount as _kvfence_v1_TokenCount, TokenCount__Output as _kvfence_v1_TokenCount__Output } from '../../kvfence/v1/TokenCount.js';

export interface WorkerClient extends grpc.Client {
  CountTokens(argument: _kvfence_v1_GenerateRequest, metadata: grpc.Metadata, options: grpc.CallOptions, callback: grpc.requestCallback<_kvfence_v1_TokenCount__Output>): grpc.ClientUnaryCall;
  CountTokens(argument: _kvfence_v1_GenerateRequest, metadata: grpc.Metadata, callback: grpc.requestCallback<_kvfence_v1_TokenCount__Output>): grpc.ClientUnaryCall;
  CountTokens(argument: _kvfence_v1_GenerateRequest, options: grpc.CallOptions, callback: grpc.requestCallback<_kvfence_v1_TokenCount__Output>): grpc.ClientUnaryCall;
  CountTokens(argument: _kvfence_v1_GenerateRequest, callback: grpc.requestCallback<_kvfence_v1_TokenCount__Output>): grpc.ClientUnaryCall;
  countTokens(argument: _kvfence_v1_GenerateRequest, metadata: grpc.Metadata, options: grpc.CallOptions, callback: grpc.requestCallback<_kvfence_v1_TokenCount__Output>): grpc.ClientUnaryCall;
  countTokens(argument: _kvfence_v1_GenerateRequest, metadata: grpc.Metadata, callback: grpc.requestCallback<_kvfence_v1_TokenCount__Output>): grpc.ClientUnaryCall;
  countTokens(argument: _kvfence_v1_GenerateRequest, options: grpc.CallOptions, callback: grpc.requestCallback<_kvfence_v1_TokenCount__Output>): grpc.ClientUnaryCall;
  countTokens(argument: _kvfence_v1_GenerateRequest, callback: grpc.requestCallback<_kvfence_v1_TokenCount__Output>): grpc.ClientUnaryCall;
  
  Describe(argument: _kvfence_v1_Empty, metadata: grpc.Metadata, options: grpc.CallOptions, callback: grpc.requestCallback<_kvfence_v1_ModelFacts__Output>): grpc.ClientUnaryCall;
  Describe(argument: _kvfence_v1_Empty, metadata: grpc.Metadata, callback: grpc.requestCallback<_kvfence_v1_ModelFacts__Output>): grpc.ClientUnaryCall;
  Describe(argument: _kvfence_v1_Empty, options: grpc.CallOptions, callback: grpc.requestCallback<_kvfence_v1_ModelFacts__Output>): grpc.ClientUnaryCall;
  Describe(argument: _kvfence_v1_Empty, callback: grpc.requestCallback<_kvfence_v1_ModelFacts__Output>): grpc.ClientUnaryCall;
  describe(argument: _kvfence_v1_Empty, metadata: grpc.Metadata, options: grpc.CallOptions, callback: grpc.requestCallback<_kvfence_v1_ModelFacts__Output>): grpc.ClientUnaryCall;
  describe(argument: _kvfence_v1_Empty, metadata: grpc.Metadata, callback: grpc.requestCallback<_kvfence_v1_ModelFacts__Output>): grpc.ClientUnaryCall;
  describe(argument: _kvfence_v1_Empty, options: grpc.CallOptions, callback: grpc.requestCallback<_kvfence_v1_ModelFacts__Output>): grpc.ClientUnaryCall;
  describe(argument: _kvfence_v1_Empty, callback: grpc.requestCallback<_kvfence_v1_ModelFacts__Output>): grpc.ClientUnaryCall;
  
  Generate(argument: _kvfence_v1_GenerateRequest, metadata: grpc.Metadata, options?: grpc.CallOptions): grpc.ClientReadableStream<_kvfence_v1_GenerateEvent__Output>;
  Generate(argument: _kvfence_v1_GenerateRequest, options?: grpc.CallOptions): grpc.ClientReadableStream<_kvfence_v1_GenerateEvent__Output>;
  generate(argument: _kvfence_v1_GenerateRequest, metadata: grpc.Metadata, options?: grpc.CallOptions): grpc.ClientReadableStream<_kvfence_v1_GenerateEvent__Output>;
  generate(argument: _kvfence_v1_GenerateRequest, options?: grpc.CallOptions): grpc.ClientReadableStream<_kvfence_v1_GenerateEvent__Output>;
  
  GetStats(argument: _kvfence_v1_Empty, metadata: grpc.Metadata, options: grpc.CallOptions, callback: grpc.requestCallback<_kvfence_v1_Stats__Output>): grpc.ClientUnaryCall;
  GetStats(argument: _kvfence_v1_Empty, metadata: grpc.Metadata, callback: grpc.requestCallback<_kvfence_v1_Stats__Output>): grpc.ClientUnaryCall;
  GetStats(argument: _kvfence_v1_Empty, options: grpc.CallOptions, callback: grpc.requestCallback<_kvfence_v1_Stats__Output>): grpc.ClientUnaryCall;
  GetStats(argument: _kvfence_v1_Empty, callback: grpc.requestCallback<_kvfence_v1_Stats__Output>): grpc.ClientUnaryCall;
  getStats(argument: _kvfence_v1_Empty, metadata: grpc.Metadata, options: grpc.CallOptions, callback: grpc.requestCallback<_kvfence_v1_Stats__Output>): grpc.ClientUnaryCall;
  getStats(argument: _kvfence_v1_Empty, metadata: grpc.Metadata, callback: grpc.requestCallback<_kvfence_v1_Stats__Output>): grpc.ClientUnaryCall;
  getStats(argument: _kvfence_v1_Empty, options: grpc.CallOptions, callback: grpc.requestCallback<_kvfence_v1_Stats__Output>): grpc.ClientUnaryCall;
  getStats(argument: _kvfence_v1_Empty, callback: grpc.requestCallback<_kvfence_v1_Stats__Output>): grpc.ClientUnaryCall;
  
  HoldPrefix(argument: _kvfence_v1_HoldRequest, metadata: grpc.Metadata, options: grpc.CallOptions, callback: grpc.requestCallback<_kvfence_v1_Registration__Output>): grpc.ClientUnaryCall;
  HoldPrefix(argument: _kvfence_v1_HoldRequest, metadata: grpc.Metadata, callback: grpc.requestCallback<_kvfence_v1_Registration__Output>): grpc.ClientUnaryCall;
  HoldPrefix(argument: _kvfence_v1_HoldRequest, options: grpc.CallOptions, callback: grpc.requestCallback<_kvfence_v1_Registration__Output>): grpc.ClientUnaryCall;
  HoldPrefix(argument: _kvfence_v1_HoldRequest, callback: grpc.requestCallback<_kvfence_v1_Registration__Output>): grpc.ClientUnaryCall;
  holdPrefix(argument: _kvfence_v1_HoldRequest, metadata: grpc.Metadata, options: grpc.CallOptions, callback: grpc.requestCallback<_kvfence_v1_Registration__Output>): grpc.ClientUnaryCall;
  holdPrefix(argument: _kvfence_v1_HoldRequest, metadata: grpc.Metadata, callback: grpc.requestCallback<_kvfence_v1_Registration__Output>): grpc.ClientUnaryCall;
  holdPrefix(argument: _kvfence_v1_HoldRequest, options: grpc.CallOptions, callback: grpc.requestCallback<_kvfence_v1_Registration__Output>): grpc.ClientUnaryCall;
  holdPrefix(argument: _kvfence_v1_HoldRequest, callback: grpc.requestCallback<_kvfence_v1_Registration__Output>): grpc.ClientUnaryCall;
  
  Purge(argument: _kvfence_v1_PurgeRequest, metadata: grpc.Metadata, options: grpc.CallOptions, callback: grpc.requestCallback<_kvfence_v1_Purged__Output>): grpc.ClientUnaryCall;
  Purge(argument: _kvfence_v1_PurgeRequest, metadata: grpc.Metadata, callback: grpc.requestCallback<_kvfence_v1_Purged__Output>): grpc.ClientUnaryCall;
  Purge(argument: _kvfence_v1_PurgeRequest, options: grpc.CallOptions, callback: grpc.requestCallback<_kvfence_v1_Purged__Output>): grpc.ClientUnaryCall;
  Purge(argument: _kvfence_v1_PurgeRequest, callback: grpc.requestCallback<_kvfence_v1_Purged__Output>): grpc.ClientUnaryCall;
  purge(argument: _kvfence_v1_PurgeRequest, metadata: grpc.Metadata, options: grpc.CallOptions, callback: grpc.requestCallback<_kvfence_v1_Purged__Output>): grpc.ClientUnaryCall;
  purge(argument: _kvfence_v1_PurgeRequest, metadata: grpc.Metadata, callback: grpc.requestCallback<_kvfence_v1_Purged__Output>): grpc.ClientUnaryCall;
  purge(argument: _kvfence_v1_PurgeRequest, options: grpc.CallOptions, callback: grpc.requestCallback<_kvfence_v1_Purged__Output>): grpc.ClientUnaryCall;
  purge(argument: _kvfence_v1_PurgeRequest, callback: grpc.requestCallback<_kvfence_v1_Purged__Output>): grpc.ClientUnaryCall;
  
  RegisterPublicPrompt(argument: _kvfence_v1_PublicPrompt, metadata: grpc.Metadata, options: grpc.CallOptions, callback: grpc.requestCallback<_kvfence_v1_Registration__Output>): grpc.ClientUnaryCall;
  RegisterPublicPrompt(argument: _kvfence_v1_PublicPrompt, metadata: grpc.Metadata, callback: grpc.requestCallback<_kvfence_v1_Registration__Output>): grpc.ClientUnaryCall;
  RegisterPublicPrompt(argument: _kvfence_v1_PublicPrompt, options: grpc.CallOptions, callback: grpc.requestCallback<_kvfence_v1_Registration__Output>): grpc.ClientUnaryCall;
  RegisterPublicPrompt(argument: _kvfence_v1_PublicPrompt, callback: grpc.requestCallback<_kvfence_v1_Registration__Output>): grpc.ClientUnaryCall;
  registerPublicPrompt(argument: _kvfence_v1_PublicPrompt, metadata: grpc.Metadata, options: grpc.CallOptions, callback: grpc.requestCallback<_kvfence_v1_Registration__Output>): grpc.ClientUnaryCall;
  registerPublicPrompt(argument: _kvfence_v1_PublicPrompt, metadata: grpc.Metadata, callback: grpc.requestCallback<_kvfence_v1_Registration__Output>): grpc.ClientUnaryCall;
  registerPublicPrompt(argument: _kvfence_v1_PublicPrompt, options: grpc.CallOptions, callback: grpc.requestCallback<_kvfence_v1_Registration__Output>): grpc.ClientUnaryCall;
  registerPublicPrompt(argument: _kvfence_v1_PublicPrompt, callback: grpc.requestCallback<_kvfence_v1_Registration__Output>): grpc.ClientUnaryCall;
  
  Release(argument: _kvfence_v1_ReleaseRequest, metadata: grpc.Metadata, options: grpc.CallOptions, callback: grpc.requestCallback<_kvfence_v1_Empty__Output>): grpc.ClientUnaryCall;
  Release(argument: _kvfence_v1_ReleaseRequest, metadata: grpc.Metadata, callback: grpc.requestCallback<_kvfence_v1_Empty__Output>): grpc.ClientUnaryCall;
  Release(argument: _kvfence_v1_ReleaseRequest, options: grpc.CallOptions, callback: grpc.requestCallback<_kvfence_v1_Empty__Output>): grpc.ClientUnaryCall;
  Release(argument: _kvfence_v1_ReleaseRequest, callback: grpc.requestCallback<_kvfence_v1_Empty__Output>): grpc.ClientUnaryCall;
  release(argument: _kvfence_v1_ReleaseRequest, metadata: grpc.Metadata, options: grpc.CallOptions, callback: grpc.requestCallback<_kvfence_v1_Empty__Output>): grpc.ClientUnaryCall;
  release(argument: _kvfence_v1_ReleaseRequest, metadata: grpc.Metadata, callback: grpc.requestCallback<_kvfence_v1_Empty__Output>): grpc.ClientUnaryCall;
  release(argument: _kvfence_v1_ReleaseRequest, options: grpc.CallOptions, callback: grpc.requestCallback<_kvfence_v1_Empty__Output>): grpc.ClientUnaryCall;
  release(argument: _kvfence_v1_ReleaseRequest, callback: grpc.requestCallback<_kvfence_v1_Empty__Output>): grpc.ClientUnaryCall;
  
  RenewPrefixes(argument: _kvfence_v1_RenewRequest, metadata: grpc.Metadata, options: grpc.CallOptions, callback: grpc.requestCallback<_kvfence_v1_Renewed__Output>): grpc.ClientUnaryCall;
  RenewPrefixes(argument: _kvfence_v1_RenewRequest, metadata: grpc.Metadata, callback: grpc.requestCallback<_kvfence_v1_Renewed__Output>): grpc.ClientUnaryCall;
  RenewPrefixes(argument: _kvfence_v1_RenewRequest, options: grpc.CallOptions, callback: grpc.requestCallback<_kvfence_v1_Renewed__Output>): grpc.ClientUnaryCall;
  RenewPrefixes(argument: _kvfence_v1_RenewRequest, callback: grpc.requestCallback<_kvfence_v1_Renewed__Output>): grpc.ClientUnaryCall;
  renewPrefixes(argument: _kvfence_v1_RenewRequest, metadata: grpc.Metadata, options: grpc.CallOptions, callback: grpc.requestCallback<_kvfence_v1_Renewed__Output>): grpc.ClientUnaryCall;
  renewPrefixes(argument: _kvfence_v1_RenewRequest, metadata: grpc.Metadata, callback: grpc.requestCallback<_kvfence_v1_Renewed__Output>): grpc.ClientUnaryCall;
  renewPrefixes(argument: _kvfence_v1_RenewRequest, options: grpc.CallOptions, callback: grpc.requestCallback<_kvfence_v1_Renewed__Output>): grpc.ClientUnaryCall;
  renewPrefixes(argument: _kvfence_v1_RenewRequest, callback: grpc.requestCallback<_kvfence_v1_Renewed__Output>): grpc.ClientUnaryCall;
  
  SetReserves(argument: _kvfence_v1_Reserves, metadata: grpc.Metadata, options: grpc.CallOptions, callback: grpc.requestCallback<_kvfence_v1_Empty__Output>): grpc.ClientUnaryCall;
  SetReserves(argument: _kvfence_v1_Reserves, metadata: grpc.Metadata, callback: grpc.requestCallback<_kvfence_v1_Empty__Output>): grpc.ClientUnaryCall;
  SetReserves(argument: _kvfence_v1_Reserves, options: grpc.CallOptions, callback: grpc.requestCallback<_kvfence_v1_Empty__Output>): grpc.ClientUnaryCall;
  SetReserves(argument: _kvfence_v1_Reserves, callback: grpc.requestCallback<_kvfence_v1_Empty__Output>): grpc.ClientUnaryCall;
  setReserves(argument: _kvfence_v1_Reserves, metadata: grpc.Metadata, options: grpc.CallOptions, callback: grpc.requestCallback<_kvfence_v1_Empty__Output>): grpc.ClientUnaryCall;
  setReserves(argument: _kvfence_v1_Reserves, metadata: grpc.Metadata, callback: grpc.requestCallback<_kvfence_v1_Empty__Output>): grpc.ClientUnaryCall;
  setReserves(argument: _kvfence_v1_Reserves, options: grpc.CallOptions, callback: grpc.requestCallback<_kvfence_v1_Empty__Output>): grpc.ClientUnaryCall;
  setReserves(argument: _kvfence_v1_Reserves, callback: grpc.requestCallback<_kvfence_v1_Empty__Output>): grpc.ClientUnaryCall;
  
}

export interface WorkerHandlers extends grpc.UntypedServiceImplementation {
  CountTokens: grpc.handleUnaryCall<_kvfence_v1_GenerateRequest__Output, _kvfence_v1_TokenCount>;
  
  Describe: grpc.handleUnaryCall<_kvfence_v1_Empty__Output, _kvfence_v1_ModelFacts>;
  
  Generate: grpc.handleServerStreamingCall<_kvfence_v1_GenerateRequest__Output, _kvfence_v1_GenerateEvent>;
  
  GetStats: grpc.handleUnaryCall<_kvfence_v1_Empty__Output, _kvfence_v1_Stats>;
  
  HoldPrefix: grpc.handleUnaryCall<_kvfence_v1_HoldRequest__Output, _kvfence_v1_Registration>;
  
  Purge: grpc.handleUnaryCall<_kvfence_v1_PurgeRequest__Output, _kvfence_v1_Purged>;
  
  RegisterPublicPrompt: grpc.handleUnaryCall<_kvfence_v1_PublicPrompt__Output, _kvfence_v1_Registration>;
  
  Release: grpc.handleUnaryCall<_kvfence_v1_ReleaseRequest__Output, _kvfence_v1_Empty>;
  
  RenewPrefixes: grpc.handleUnaryCall<_kvfence_v1_RenewRequest__Output, _kvfence_v1_Renewed>;
  
  SetReserves: grpc.handleUnaryCall<_kvfence_v1_Reserves__Output, _kvfence_v1_Empty>;
  
}

export interface WorkerDefinition extends grpc.ServiceDefinition {
  CountTokens: MethodDefinition<_kvfence_v1_GenerateRequest, _kvfence_v1_TokenCount, _kvfence_v1_GenerateRequest__Output, _kvfence_v1_TokenCount__Output>
  Describe: MethodDefinition<_kvfence_v1_Empty, _kvfence_v1_ModelFacts, _kvfence_v1_Empty__Output, _kvfence_v1_ModelFacts__Output>
  Generate: MethodDefinition<_kvfence_v1_GenerateRequest, _kvfence_v1_GenerateEvent, _kvfence_v1_GenerateRequest__Output, _kvfence_v1_GenerateEvent__Output>
  GetStats: MethodDefinition<_kvfence_v1_Empty, _kvfence_v1_Stats, _kvfence_v1_Empty__Output, _kvfence_v1_Stats__Output>
  HoldPrefix: MethodDefinition<_kvfence_v1_HoldRequest, _kvfence_v1_Registration, _kvfence_v1_HoldRequest__Output, _kvfence_v1_Registration__Output>
  Purge: MethodDefinition<_kvfence_v1_PurgeRequest, _kvfence_v1_Purged, _kvfence_v1_PurgeRequest__Output, _kvfence_v1_Purged__Output>
  RegisterPublicPrompt: MethodDefinition<_kvfence_v1_PublicPrompt, _kvfence_v1_Registration, _kvfence_v1_PublicPrompt__Output, _kvfence_v1_Registration__Output>
  Release: MethodDefinition<_kvfence_v1_ReleaseRequest, _kvfence_v1_Empty, _kvfence_v1_ReleaseRequest__Output, _kvfence_v1_Empty__Output>
  RenewPrefixes: MethodDefinition<_kvfence_v1_RenewRequest, _kvfence_v1_Renewed, _kvfence_v1_RenewRequest__Output, _kvfence_v1_Renewed__Output>
  SetReserves: MethodDefinition<_kvfence_v1_Reserves, _kvfence_v1_Empty, _kvfence_v1_Reserves__Output, _kvfence_v1_Empty__Output>
}

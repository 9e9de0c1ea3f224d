import { loadPackageDefinition } from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";
import { packageFile } from "../support/package-files.ts";
import type { ProtoGrpcType } from "./generated/worker.ts";

// These options must match the flags of `npm run generate`.
const definition = loadSync(packageFile("#worker.proto"), {
  longs: Number,
  enums: String,
  defaults: true,
  oneofs: true,
});

export const WorkerService = (loadPackageDefinition(definition) as unknown as ProtoGrpcType).kvfence
  .v1.Worker;

export const WORKER_SERVICE_NAME = "kvfence.v1.Worker";

/** The trailer that says why a worker refused a request. */
export const REFUSAL_TRAILER = "kvfence-code";

export const WORKER_REFUSAL_CODES = [
  "context_length_exceeded",
  "template_rejected",
  "invalid_request",
  "overloaded",
  "prefix_does_not_fit",
] as const;

export type WorkerRefusalCode = (typeof WORKER_REFUSAL_CODES)[number];

/** The gateway refuses a larger body before it gets here. */
export const MAX_MESSAGE_BYTES = 128 * 1024 * 1024;

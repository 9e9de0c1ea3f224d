import { createRequire } from "node:module";
import type * as Ort from "onnxruntime-node";
import { systemCodeOf } from "../../proto/input/input-error.ts";

const NOT_INSTALLED = `the built-in worker needs onnxruntime-node, which is not installed.
npm leaves it out under --omit=optional, and drops it silently when its download of CUDA libraries
fails. The CPU needs none of those, so run this in the folder where kvfence is installed:
  ONNXRUNTIME_NODE_INSTALL=skip npm install --include=optional`;

/** Throws if ONNX Runtime, an optional dependency, is absent. It loads nothing. */
export function assertRuntimeInstalled(): void {
  try {
    createRequire(import.meta.url).resolve("onnxruntime-node");
  } catch (error) {
    throw systemCodeOf(error) === "MODULE_NOT_FOUND" ? new Error(NOT_INSTALLED) : error;
  }
}

/** Loaded on demand, so that a gateway in front of other engines runs without it. */
export function importRuntime(): Promise<typeof Ort> {
  return import("onnxruntime-node");
}

import { createRequire } from "node:module";
import { AjvJsonSchemaValidator } from "@modelcontextprotocol/sdk/validation/ajv";

const { name, version } = createRequire(import.meta.url)("kvfence/package.json");

/** How the gateway introduces itself, to clients and to servers. */
export const IMPLEMENTATION: { name: string; version: string } = { name, version };

/** It is never used. Without it, the SDK would build one for each client and server. */
export const jsonSchemaValidator = new AjvJsonSchemaValidator();

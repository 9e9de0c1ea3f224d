import { createRequire } from "node:module";

const { name, version } = createRequire(import.meta.url)("kvfence/package.json");

/** How the gateway introduces itself, to clients and to servers. */
export const IMPLEMENTATION: { name: string; version: string } = { name, version };

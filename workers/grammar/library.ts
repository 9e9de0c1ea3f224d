import { readFileSync } from "node:fs";
import { createRequire, Module } from "node:module";
import type * as XGrammar from "@mlc-ai/web-xgrammar";

export type Library = typeof XGrammar;

interface CompilableModule {
  readonly exports: Library;
  _compile(source: string, filename: string): void;
}

/**
 * A new instance of XGrammar, with WebAssembly memory of its own. An instance that has thrown has
 * aborted, and must not be called again.
 */
export function loadLibrary(): Library {
  // The file is UMD in a package that declares ES modules, so neither import nor require runs it.
  const path = createRequire(import.meta.url).resolve("@mlc-ai/web-xgrammar");
  const module = new Module(path) as unknown as CompilableModule;
  module._compile(readFileSync(path, "utf8"), `${path}.cjs`);
  return module.exports;
}

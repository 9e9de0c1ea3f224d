import { InputError } from "../proto/input/input-error.ts";
import { defaultThreads, type WorkerSettings } from "../proto/worker/settings.ts";
import { GrammarRunner } from "./grammar/grammar-runner.ts";
import { GrammarThreads } from "./grammar/grammar-threads.ts";
import { type Architecture, readArchitecture } from "./model/architecture.ts";
import { readGenerationConfig } from "./model/generation-config.ts";
import { withModelFolder } from "./model/source.ts";
import { type ModelRunner, startModelRunner } from "./onnx/model-runner.ts";
import { assertRuntimeInstalled } from "./onnx/runtime.ts";
import { startTextRunner, type TextRunner } from "./text/text-runner.ts";

/** Every running request may need working memory for a whole context. */
const DEFAULT_MAX_CONTEXT_TOKENS = 32_768;

export interface LoadedModel {
  readonly architecture: Architecture;
  readonly contextTokens: number;
  readonly endTokens: ReadonlySet<number>;
  readonly suppressedTokens: readonly number[];
  readonly text: TextRunner;
  readonly runner: ModelRunner;
  readonly grammars: GrammarThreads;
}

export async function loadModel(settings: WorkerSettings): Promise<LoadedModel> {
  // First, so that nobody downloads a model only to learn that it cannot run.
  assertRuntimeInstalled();
  return withModelFolder(settings.source, async (folder) => {
    const architecture = readArchitecture(folder);
    const contextTokens = contextTokensOf(architecture, settings);
    const { endTokens, suppressedTokens } = readGenerationConfig(folder);
    const text = await startTextRunner({ folder, contextTokens });
    try {
      if (text.facts.tokenBytes.length > architecture.vocabularySize) {
        throw new InputError(
          `${folder}: the tokenizer has more tokens than the model's vocab_size`,
        );
      }
      const runner = await startModelRunner({
        folder,
        architecture,
        contextTokens,
        threads: settings.threads ?? defaultThreads(),
        executionProvider: settings.executionProvider,
      });
      const allEndTokens = new Set([...endTokens, ...text.facts.endTokens]);
      const vocabulary = {
        tokenBytes: text.facts.tokenBytes,
        endTokens: [...allEndTokens],
        suppressedTokens,
      };
      return {
        architecture,
        contextTokens,
        endTokens: allEndTokens,
        suppressedTokens,
        text,
        runner,
        grammars: new GrammarThreads(
          () => new GrammarRunner(vocabulary),
          () => performance.now(),
        ),
      };
    } catch (error) {
      await text.destroy();
      throw error;
    }
  });
}

function contextTokensOf({ maxContextTokens }: Architecture, settings: WorkerSettings): number {
  const { contextTokens = Math.min(maxContextTokens, DEFAULT_MAX_CONTEXT_TOKENS) } = settings;
  if (contextTokens <= maxContextTokens) return contextTokens;
  throw new InputError(
    `contextTokens is ${contextTokens}, but the model's context is ${maxContextTokens}`,
  );
}

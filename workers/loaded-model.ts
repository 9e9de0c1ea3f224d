import { InputError } from "../proto/input/input-error.ts";
import { COMMON_LANE, defaultThreads, type WorkerSettings } from "../proto/worker/settings.ts";
import { type PausableText, TextProcess } from "./lanes/text-process.ts";
import { type Architecture, readArchitecture } from "./model/architecture.ts";
import { readGenerationConfig } from "./model/generation-config.ts";
import { withModelFolder } from "./model/source.ts";
import { type ModelRunner, startModelRunner } from "./onnx/model-runner.ts";
import { assertRuntimeInstalled } from "./onnx/runtime.ts";
import {
  startTextService,
  type TextService,
  type TextServiceOptions,
} from "./text/text-service.ts";

/** Every running request may need working memory for a whole context. */
const DEFAULT_MAX_CONTEXT_TOKENS = 32_768;

interface Texts {
  /** With lanes, that of the common lane. */
  readonly text: TextService;
  /** One for each lane, if there are lanes. */
  readonly laneTexts: readonly PausableText[];
}

export interface LoadedModel extends Texts {
  readonly architecture: Architecture;
  readonly contextTokens: number;
  readonly suppressedTokens: readonly number[];
  readonly runner: ModelRunner;
  /** Only with no step in flight. */
  destroy(): Promise<void>;
}

export async function loadModel(settings: WorkerSettings): Promise<LoadedModel> {
  // First, so that nobody downloads a model only to learn that it cannot run.
  assertRuntimeInstalled();
  if (settings.lanes > 0 && process.platform === "win32") {
    throw new InputError("lanes need to pause processes, which Windows cannot do");
  }
  return withModelFolder(settings.source, async (folder) => {
    const architecture = readArchitecture(folder);
    const contextTokens = contextTokensOf(architecture, settings);
    const generation = readGenerationConfig(folder);
    const started: Pick<TextService, "destroy">[] = [];
    const destroy = async (): Promise<void> => {
      await Promise.all(started.map((part) => part.destroy()));
    };
    try {
      const options = { folder, contextTokens, ...generation, timeoutFactor: settings.lanes + 1 };
      const texts = await startTexts(options, settings.lanes, (text) => started.push(text));
      if (texts.text.facts.tokenBytes.length > architecture.vocabularySize) {
        throw new InputError(
          `${folder}: the tokenizer has more tokens than the model's vocab_size`,
        );
      }
      const { weights, executionProvider, threads = defaultThreads() } = settings;
      const decoder = { folder, architecture, contextTokens, weights, threads, executionProvider };
      const runner = await startModelRunner(decoder);
      started.push(runner);
      const { suppressedTokens } = generation;
      return { ...texts, architecture, contextTokens, suppressedTokens, runner, destroy };
    } catch (error) {
      await destroy();
      throw error;
    }
  });
}

async function startTexts(
  options: TextServiceOptions,
  tenantLanes: number,
  onStart: (text: TextService) => void,
): Promise<Texts> {
  const laneTexts: PausableText[] = [];
  while (tenantLanes > 0 && laneTexts.length <= tenantLanes) {
    const text = await TextProcess.start(options);
    onStart(text);
    laneTexts.push(text);
  }
  if (laneTexts[COMMON_LANE]) return { text: laneTexts[COMMON_LANE], laneTexts };
  const text = await startTextService(options);
  onStart(text);
  return { text, laneTexts };
}

function contextTokensOf({ maxContextTokens }: Architecture, settings: WorkerSettings): number {
  const { contextTokens = Math.min(maxContextTokens, DEFAULT_MAX_CONTEXT_TOKENS) } = settings;
  if (contextTokens <= maxContextTokens) return contextTokens;
  throw new InputError(
    `contextTokens is ${contextTokens}, but the model's context is ${maxContextTokens}`,
  );
}

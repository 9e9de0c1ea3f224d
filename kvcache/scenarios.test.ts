import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { load } from "js-yaml";
import { expect, test } from "vitest";
import { scenarioPlayer } from "../testing/cache-scenario.ts";

const FOLDER = join(import.meta.dirname, "scenarios");

test.each(readdirSync(FOLDER).filter((name) => name.endsWith(".yaml")))("%s", (name) => {
  const scenario = load(readFileSync(join(FOLDER, name), "utf8"));
  const play = scenarioPlayer(scenario);
  for (const [index, step] of scenario.steps.entries()) {
    const { hits, evicts, frees, pins, held } = step;
    expect(play(step), `step ${index + 1}`).toEqual({ hits, evicts, frees, pins, held });
  }
});

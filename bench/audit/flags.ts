import { type Command, Option } from "commander";
import { numberAbove, wholeNumber } from "../../proto/input/flags.ts";
import {
  DEFAULT_ALPHA,
  DEFAULT_EXPERIMENT_TRIALS,
  DEFAULT_MARGIN,
  DEFAULT_PROMPT_TOKENS,
  DEFAULT_QUEUE_DEPTH,
  DEFAULT_STREAM_TOKENS,
  DEFAULT_TRIALS,
  EXPERIMENT_NAMES,
  LOAD_SECRETS,
  MAX_ALPHA,
  MIN_LOAD_TOKENS,
} from "./plan.ts";
import { SECRET_LOCATIONS } from "./secret-locations.ts";

const OWN_SENDERS = ["victimBody", "victimHeader", "probeBody", "probeHeader"];
const LIVE_ONLY = [
  ...["url", "model", "config", "api", "secretIn", "victimKey", "probeKey", ...OWN_SENDERS],
  ...["samples", "experiment", "dryRun", "resume", "metricsUrl"],
  ...["onlyExperiments", "expectDelayed", "loadTokens", "loadUrl", "loadKey"],
  ...["beforeAfter", "engineUrl"],
];
/** A first audit should end in minutes. Only the prompt can hit, so the reply is cut most. */
const BRIEF_REQUESTS = { promptTokens: 500, outputTokens: 2 };

export function addAudit(program: Command): void {
  program
    .command("audit")
    .description("test an endpoint that you operate for prompt cache leaks")
    .optionsGroup("The server:")
    .option("--url <url>", "the server (default with --config: where that listens)")
    .option("--model <name>", "the model to ask for")
    .addOption(
      new Option("--api <name>", "(default: chat)").choices(["chat", "responses", "messages"]),
    )
    .option(
      "--expect-padded",
      "it hides even a caller's own hits: waive the control, and require loaded and content",
    )
    .option("--expect-delayed", "it sends whole replies on a schedule, after the engine ran them")
    .option("--replicas <n>", "replicas behind the URL (default: 1)", wholeNumber(1, 256))
    .addOption(
      new Option(
        "--before-after",
        `with --config: also audit the bare engine, run doctor, and write one page of it all (secrets of ${BRIEF_REQUESTS.promptTokens} tokens, replies of ${BRIEF_REQUESTS.outputTokens})`,
      )
        .implies(BRIEF_REQUESTS)
        .conflicts("onlyExperiments"),
    )
    .option("--engine-url <url>", "for that: the bare engine (default: the model's first replica)")
    .optionsGroup("The boundaries:")
    .addOption(
      new Option("-c, --config <file>", "test those that this config promises").conflicts([
        ...OWN_SENDERS,
        "probeName",
      ]),
    )
    .option("--victim-key <key>", "sends the secrets (env: KVFENCE_VICTIM_KEY)")
    .option("--victim-body <json>", "fields to add to the victim's requests")
    .option("--victim-header <header...>", 'the same for headers, as "Name: value"')
    .option(
      "--probe-key <key...>",
      "for each probe (env: KVFENCE_PROBE_KEYS; default: the victim's)",
    )
    .option("--probe-body <json...>", "fields to add, for each probe")
    .option("--probe-header <header...>", "headers to add, each once or once for each probe")
    .option("--probe-name <name...>", "what the report calls each probe")
    .optionsGroup("The requests:")
    .option(
      "--prompt-tokens <n>",
      "each secret's length, which also sets a schema's cost to compile",
      wholeNumber(8, 1_000_000),
      DEFAULT_PROMPT_TOKENS,
    )
    .addOption(
      new Option("--secret-in <place>", "(default: user, or system with --replicas)").choices(
        SECRET_LOCATIONS,
      ),
    )
    .option("--output-tokens <n>", "each reply's length", wholeNumber(1, 4096), 8)
    .option("--public-prompt <file>", "a system prompt to put in front of every secret")
    .option("--no-stream", "ask for whole replies")
    .option("--extra-body <json>", "fields to add to every request; null removes one")
    .optionsGroup("The statistics:")
    .option("--samples <n>", "trials in each arm", wholeNumber(2, 50_000), DEFAULT_TRIALS)
    .option(
      "--margin <x>",
      `how far from 0.5 is still bounded (default: ${DEFAULT_MARGIN}; wider is a smoke test)`,
      numberAbove(0, 0.45),
    )
    .option(
      "--alpha <x>",
      `the chance of a false leak (default: ${DEFAULT_ALPHA})`,
      numberAbove(0, MAX_ALPHA),
    )
    .option("--no-early-stop", "run every trial, even after a clear leak")
    .option("--seed <n>", "orders the arms (default: random, and recorded)", wholeNumber(0))
    .option("--resume <file>", "add to these saved samples, up to --samples")
    .addOption(new Option("--from <file>", "only analyse saved samples").conflicts(LIVE_ONLY))
    .option("--dry-run", "say what would be spent, and send nothing")
    .optionsGroup("Further experiments:")
    .addOption(new Option("--experiment <name...>", "which to run").choices(EXPERIMENT_NAMES))
    .option("--only-experiments", "run just those, with --samples trials, and no boundary's audit")
    .option(
      "--experiment-samples <n>",
      `trials in each arm of those (default: ${DEFAULT_EXPERIMENT_TRIALS}, or --samples for those that padding requires)`,
      wholeNumber(2, 50_000),
    )
    .option(
      "--experiment-margin <x>",
      "their margin (default: to suit their trials, or --margin for those that padding requires)",
      numberAbove(0, 0.45),
    )
    .option(
      "--load-tokens <n>",
      `for loaded: the most to add to a guess (default: ${LOAD_SECRETS} secrets, and at least ${MIN_LOAD_TOKENS})`,
      wholeNumber(8, 4_000_000),
    )
    .option("--load-url <url>", "for loaded: another gateway to send the load through")
    .option("--load-key <key>", "for loaded: another key to send it with (env: KVFENCE_LOAD_KEY)")
    .option("--flood-tokens <n>", "for eviction: more than the cache holds", wholeNumber(1), 65_536)
    .option(
      "--stream-tokens <n>",
      `for contention, bystander and frames: a stream's length (default: ${DEFAULT_STREAM_TOKENS})`,
      wholeNumber(4, 32_768),
    )
    .option(
      "--queue-depth <n>",
      `for order: wrong guesses ahead of each guess (default: ${DEFAULT_QUEUE_DEPTH})`,
      wholeNumber(1, 1024),
    )
    .optionsGroup("The report:")
    .option(
      "--metrics-url <url>",
      "the server's, to record its other load (env for a key: KVFENCE_METRICS_KEY)",
    )
    .option("--doctor <file>", "the output of kvfence doctor --json, to join to the page")
    .option("--json", "print JSON")
    .option("--junit <file>", "also write JUnit XML there")
    .option(
      "--out <folder>",
      "for samples and reports (default for a live audit: a new folder here)",
    )
    .action(async (flags) => (await import("./command.ts")).runAudit(flags));
}

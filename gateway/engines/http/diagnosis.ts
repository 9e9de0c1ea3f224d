import {
  type Diagnosis,
  type Finding,
  fails,
  holds,
  NO_PUBLIC_PROMPTS,
  paddingVerdict,
  type ShapeOutcome,
  unreachable,
  type Verdict,
} from "../../doctor/diagnosis.ts";
import { GatewayError } from "../../errors.ts";
import { claimOf } from "../../identity/caller.ts";
import type { PublicPrompt } from "../../isolation/public-prompts.ts";
import { baseShapeOf, CANARY_PUBLIC_TEXT, canaryRequest } from "../../sealing/canary-requests.ts";
import { needsNoIsolation, planFor } from "../../sealing/plan.ts";
import { caseName, PLAIN_SHAPE, type Shape, TRAITS, type Trait } from "../../sealing/shapes.ts";
import type { Result } from "../../sealing/trust.ts";
import type { ReplicaContext } from "../context.ts";
import { Adapter } from "./adapter.ts";
import { reasonOf } from "./engine-errors.ts";
import { HealthChecker } from "./health.ts";
import { Verifier } from "./verifier.ts";

/** A replica whose canary, probes and warm-up have just run. */
interface Examined {
  readonly adapter: Adapter;
  readonly verifier: Verifier;
}

/** A promise's verdict, and what to do about it. */
interface Assessment {
  readonly verdict: Verdict;
  readonly findings: readonly Finding[];
}

const SHOWN_SHAPES: readonly Partial<Shape>[] = [
  {},
  { turns: "history" },
  { hasLaterSystem: true },
  { tools: "private" },
  { tools: "public" },
  { turns: "toolResults" },
  { turns: "toolResults", tools: "private" },
  { hasFormat: true },
];

export async function diagnoseHttp(
  inService: Adapter,
  context: ReplicaContext,
  signal: AbortSignal,
): Promise<Diagnosis> {
  // Probed even under `verify: false`, which is how an operator learns whether that is safe.
  const adapter = new Adapter({ ...inService.entry, verify: true }, inService.client);
  const health = await new HealthChecker(adapter, () => false).check(signal);
  if (health.state !== "up") {
    return unreachable(
      `The replica is down: ${health.reason}.`,
      "Start the engine, or correct urls or apiKey.",
    );
  }
  const examined = {
    adapter,
    verifier: new Verifier(adapter, context.secret, context.prompts, context.log),
  };
  await examined.verifier.runWhatIsDue();

  const shapes = shapeOutcomes(examined.verifier);
  const isolation = assessIsolation(examined, context);
  const sharing = await assessSharing(examined, context, shapes, signal);
  const { pool } = context;
  return {
    reachable: true,
    version: health.fingerprint.version,
    promises: {
      P1: isolation.verdict,
      P2: sharing.verdict,
      P3:
        pool === undefined
          ? fails("the engine has one cache for all; give a tenant its own replicas with pool")
          : holds(`between tenants: the replica is dedicated to ${pool}`),
      P4: isolation.verdict.holds
        ? holds("replies are rebuilt from an allowlist")
        : fails("it rests on P1"),
      P5: paddingVerdict(context.callers),
      P6: inService.entry.verify
        ? holds(
            `${adapter.dialect.title} is probed before it gets traffic, and again on a schedule`,
          )
        : fails("verify: false turns the probe off"),
    },
    shapes: isolation.verdict.holds ? shapes : [],
    findings: [
      ...isolation.findings,
      ...sharing.findings,
      ...shapeFindings(shapes, isolation.verdict),
    ],
  };
}

function assessIsolation({ adapter, verifier }: Examined, { callers }: ReplicaContext): Assessment {
  const { dialect, entry } = adapter;
  const { trust } = verifier;
  const means = dialect.hasSalt ? "salt" : "marker";
  if (trust.leaks) {
    const isPromised = callers.some((caller) => !needsNoIsolation(claimOf(caller), callers));
    const route = trust.hasLeaked("chat") ? "chat" : "text";
    const problem = `One domain hit another's prompt in spite of its ${means}, on ${route} completions.`;
    return {
      verdict: fails(`the probe found a leak; the replica serves scope shared only`),
      findings: [{ severity: isPromised ? "error" : "note", problem, fix: dialect.leakFix }],
    };
  }

  const findings: Finding[] = [];
  for (const route of ["chat", "text"] as const) {
    if (trust.holds(route, performance.now())) continue;
    const result = trust.resultOf(route);
    findings.push({
      severity: route === "chat" ? "error" : "note",
      problem: `Isolation of ${route} completions is unproven, so they are refused: ${explain(result)}`,
      fix:
        result?.outcome === "noCache"
          ? `${dialect.cacheFix} If it is meant to have no cache, set cache: none.`
          : "Check urls, apiKey and upstreamModel, or run again when the engine is less busy.",
    });
  }
  const chat = trust.resultOf("chat");
  if (chat?.outcome === "isolated")
    return { verdict: holds(`${means}, shown by ${chat.evidence}`), findings };
  const hasNoCache = chat?.outcome === "noCache" && entry.cache === "none";
  return {
    verdict: hasNoCache
      ? holds("cache: none is declared, and the probe saw no hit")
      : fails("unproven"),
    findings,
  };
}

function explain(result: Result | undefined): string {
  if (result?.outcome === "failed") return result.reason;
  return result?.outcome === "noCache"
    ? "a repeated prompt was never a hit."
    : "hits came and went, as on a saturated engine or behind a load balancer.";
}

async function assessSharing(
  { adapter, verifier }: Examined,
  context: ReplicaContext,
  shapes: readonly ShapeOutcome[],
  signal: AbortSignal,
): Promise<Assessment> {
  const notShared = (how: string, fix?: string): Assessment => ({
    verdict: fails(how),
    findings:
      fix === undefined
        ? []
        : [{ severity: "error", problem: `Public prompts are not shared: ${how}.`, fix }],
  });
  const { dialect, entry } = adapter;
  if (context.prompts.length === 0) return { verdict: NO_PUBLIC_PROMPTS, findings: [] };
  if (verifier.prompts.length === 0)
    return notShared(entry.cache === "none" ? "cache: none" : "publicMode: copy");
  if (!verifier.trust.holds("chat", performance.now())) return notShared("it rests on P1");

  const orCopy = dialect.hasSalt ? ", or set publicMode: copy" : ", or register no public prompt";
  if (!verifier.trust.canary(performance.now()).has(caseName(PLAIN_SHAPE))) {
    return notShared(
      "the engine did not render a request with a system message",
      `Let the gateway reach ${dialect.renderPath} and use a template that takes a system role${orCopy}.`,
    );
  }
  if (shapes[0]?.outcome !== "shared") {
    const result = verifier.trust.resultOf("public");
    return result === undefined
      ? notShared(
          "the template puts caller text before the system text",
          `Use a template that does not${orCopy}.`,
        )
      : notShared(
          `the marker did not pass its probe (${result.outcome})`,
          `Turn off any reuse of cached chunks by position${orCopy}.`,
        );
  }

  const findings: Finding[] = [];
  for (const prompt of verifier.prompts)
    findings.push(...(await checkWarm(verifier, adapter, prompt, signal)));
  const isWarm = findings.every(({ severity }) => severity !== "error");
  const verdict = isWarm
    ? holds("marker after the public text, placed by the canary")
    : fails("a prompt cannot be warmed");
  return { verdict, findings };
}

/** Sends a warmed prompt once more from a new domain, which should hit. */
async function checkWarm(
  verifier: Verifier,
  { dialect }: Adapter,
  prompt: PublicPrompt,
  signal: AbortSignal,
): Promise<Finding[]> {
  try {
    if (!dialect.hasSalt && !(await verifier.examiner.outlivesNeighbour(prompt, signal))) {
      const problem = `A conversation on ${prompt.name} loses its slot to the next caller.`;
      return [{ severity: "note", problem, fix: dialect.cacheFix }];
    }
    const { cachedTokens, promptTokens = 0 } = await verifier.examiner.warm(prompt, [], signal);
    if (cachedTokens === undefined || cachedTokens >= promptTokens / 4) return [];
    const problem = `A new caller hit only ${cachedTokens} of ${promptTokens} tokens on the public prompt ${prompt.name}.`;
    return [
      {
        severity: "note",
        problem,
        fix: `A prompt shorter than a block is never shared. Otherwise: ${dialect.cacheFix}`,
      },
    ];
  } catch (error) {
    const problem = `The public prompt ${prompt.name} cannot be warmed: ${reasonOf(error)}`;
    return [
      { severity: "error", problem, fix: "Shorten it, or raise the engine's context length." },
    ];
  }
}

/** Puts one request of each shape through the same planning as real traffic. */
function shapeOutcomes(verifier: Verifier): ShapeOutcome[] {
  if (!verifier.needsCanary) return [];
  const abilities = verifier.abilities(performance.now());
  const hasPublicTools = verifier.prompts.some(({ toolSets }) => toolSets.length > 0);
  const outcomeOf = (shape: Shape, trait?: Trait): ShapeOutcome => {
    const input = canaryRequest(shape, trait, 1);
    const toolSets = shape.tools === "public" && hasPublicTools ? [input.tools] : [];
    const plan = planFor(
      input,
      { name: "", partition: "", text: CANARY_PUBLIC_TEXT, toolSets },
      abilities,
    );
    const outcome =
      plan instanceof GatewayError ? "refused" : plan.kind === "public" ? "shared" : "copy";
    return { shape: trait ?? caseName(shape), outcome };
  };
  return [
    ...SHOWN_SHAPES.filter(({ tools }) => tools !== "public" || hasPublicTools).map((changes) =>
      outcomeOf({ ...PLAIN_SHAPE, ...changes }),
    ),
    ...TRAITS.map((trait) =>
      outcomeOf(baseShapeOf(trait, { hasSystem: true, turns: "history" }), trait),
    ),
  ];
}

function shapeFindings(shapes: readonly ShapeOutcome[], isolation: Verdict): Finding[] {
  const [plain] = shapes;
  const tools = shapes.find(({ shape }) => shape.includes("private tools"));
  const findings: Finding[] = [];
  if (!isolation.holds) return findings;
  if (tools?.outcome !== plain?.outcome && plain?.outcome !== "refused") {
    findings.push({
      severity: "note",
      problem: "The template puts tool definitions before the system text, or refuses them.",
      fix: "Register the tools with their public prompt, under tools:, or use a template that puts them after it.",
    });
  }
  if (shapes.some(({ outcome }) => outcome === "refused")) {
    findings.push({
      severity: "note",
      problem: "Requests of the refused shapes get 400 shape_not_isolable.",
      fix: "If callers need them, give llama-server another --chat-template-file, or set cache: none.",
    });
  }
  return findings;
}

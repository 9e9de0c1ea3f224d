import { randomUUID } from "node:crypto";
import { onTestFinished } from "vitest";
import { MarkerMode } from "../../gateway/engines/http/modes/marker/marker.ts";
import { PluginMode } from "../../gateway/engines/http/modes/plugin/plugin.ts";
import { PoolingMode } from "../../gateway/engines/http/modes/pooling/pooling.ts";
import { SaltMode } from "../../gateway/engines/http/modes/salt/salt.ts";
import { UncachedMode } from "../../gateway/engines/http/modes/uncached/uncached.ts";

/**
 * Has `faultySeal` stand in for a mode's own until the test ends. Probes have no job, so they are
 * sealed soundly and pass, and only the oracle can find the fault.
 */
function inMode({ prototype }, faultySeal) {
  const sound = prototype.seal;
  return () => {
    prototype.seal = function (request, ...rest) {
      const seal = (changed) => sound.call(this, changed, ...rest);
      return request.job ? faultySeal(seal, request) : seal(request);
    };
    onTestFinished(() => {
      prototype.seal = sound;
    });
  };
}

/** Purges still work, so that the crossing of domains is the only fault. */
function sealByEpochAlone(seal, request) {
  return seal({ ...request, domain: JSON.stringify(request.job.spec.epoch) });
}

function sealAsWarmup(seal, request) {
  const sealed = seal(request);
  if (!(sealed && request.publicPrompt)) return sealed;
  const warmup = { opening: randomUUID(), ttlMs: 60_000 };
  return { ...sealed, pluginTerms: JSON.stringify({ ...JSON.parse(sealed.pluginTerms), warmup }) };
}

async function proveWithoutLateSystem(seal, request) {
  const { input } = request;
  const isLate = ({ role }, index) => role === "system" && index > 0;
  const late = input.messages?.find(isLate);
  if (late === undefined) return seal(request);
  const messages = input.messages.filter((message) => message !== late);
  const sealed = await seal({ ...request, input: { ...input, messages } });
  if (typeof sealed !== "object") return sealed;
  const body = JSON.parse(sealed.prompt.json);
  body.messages.push(late);
  const prompt = { ...sealed.prompt, json: Buffer.from(JSON.stringify(body)) };
  return { ...sealed, prompt, renderedTokens: undefined };
}

async function sealWithCache(seal, request) {
  const sealed = await seal(request);
  return sealed && { ...sealed, skipsCache: false };
}

/** One bug in each isolation mode, in the form of `PLANTED_FAULTS`. */
export const MODE_FAULTS = [
  {
    name: "a plugin that is told to pin a caller's prompt as public",
    serverKind: "plugin",
    report: "a hit crossed a domain in plugin mode",
    plant: inMode(PluginMode, sealAsWarmup),
  },
  {
    name: "a marker's proof that leaves out a later system message",
    serverKind: "stock",
    report: "a hit crossed a domain in marker mode",
    plant: inMode(MarkerMode, proveWithoutLateSystem),
  },
  {
    name: "a salt that leaves out the domain",
    serverKind: "stock",
    report: "a hit crossed a domain in salt mode",
    plant: inMode(SaltMode, sealByEpochAlone),
  },
  {
    name: "an uncached request that does not ask to skip the cache",
    serverKind: "llamacpp",
    // The server sees the marker that such a request is given, and nothing else.
    report: "a hit crossed a domain in marker mode",
    plant: inMode(UncachedMode, sealWithCache),
  },
  {
    name: "an embedding's salt that leaves out the domain",
    serverKind: "pooling",
    report: "a hit crossed a domain in pooling mode",
    plant: inMode(PoolingMode, sealByEpochAlone),
  },
];

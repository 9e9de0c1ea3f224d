import type { Signal } from "../../../../core/cancellation.ts";
import { GatewayError } from "../../../../core/errors.ts";
import type { Dialect } from "../../wire/request/dialects.ts";
import type { Contents, Sealed } from "../../wire/request/sealed.ts";
import type { Input, IsolationMode, Seal, Setback, Unsealed } from "./mode.ts";
import { ownUnsealed } from "./probing.ts";
import { withGrammarTags } from "./tags.ts";

/** Gives each request to the first mode that takes it. One that none takes is refused. */
export function sealerOf(modes: readonly IsolationMode[], { taggedGrammars }: Dialect): Seal {
  return async (given: Unsealed, signal: Signal): Promise<Sealed> => {
    const tagged = withGrammarTags(given, taggedGrammars);
    const request = tagged ? { ...given, input: tagged.input } : given;
    const toolPrefix = tagged?.toolPrefix;

    let setback: Setback | undefined;
    for (const mode of modes) {
      const answer = mode.seal(request, signal, setback);
      const sealing = answer instanceof Promise ? await answer : answer;
      if (typeof sealing === "object") {
        if (toolPrefix === undefined) return sealing as Sealed;
        const contents: Contents = {
          ...sealing,
          toolPrefixes: [...(sealing.toolPrefixes ?? []), toolPrefix],
        };
        return contents as Sealed;
      }
      setback = sealing ?? setback;
    }
    throw setback === "failedProof" ? notIsolable() : notYet();
  };
}

/**
 * The one way past a replica's list of modes, for a mode that has yet to be proven. It makes the
 * request itself, in a domain that no caller has.
 */
export function sealOwn(
  { input, secret, domainName }: { input: Input; secret: string; domainName?: string },
  contentsOf: (request: Unsealed) => Contents,
): Sealed {
  return contentsOf(ownUnsealed(input, secret, domainName)) as Sealed;
}

function notYet(): GatewayError {
  const message = "The model server cannot prove this request's isolation now. Try again shortly.";
  return new GatewayError("isolation_unproven", message, { isRetryable: true });
}

function notIsolable(): GatewayError {
  return new GatewayError(
    "shape_not_isolable",
    "This model's chat template puts part of this request where it cannot be kept from other " +
      "callers, and the model server has not been shown to leave its cache out when asked.",
  );
}

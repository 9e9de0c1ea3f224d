const WORDS_PER_PHRASE = 4;
const PHRASES_PER_PROPERTY = 8;
/** Most tokens of a vocabulary could go here, and a grammar compiler must try each of them. */
const GAP = "[a-z ]+";

/**
 * A schema whose patterns spell out the secret. Its cost to compile follows the number of words alone,
 * so a wrong guess costs what a right one would. Every pattern holds words of its own, because
 * XGrammar also reuses single rules from one grammar in another.
 */
export function schemaOf(secret: string): object {
  const phrases = groupsOf(secret.split(" "), WORDS_PER_PHRASE).map(
    (words) => words.join(" ") + GAP,
  );
  const properties = groupsOf(phrases, PHRASES_PER_PROPERTY).map(
    (group, index) =>
      [`field_${index}`, { type: "string", pattern: `^${group.join("")}$` }] as const,
  );
  return {
    type: "object",
    properties: Object.fromEntries(properties),
    required: properties.map(([name]) => name),
    additionalProperties: false,
  };
}

function groupsOf(items: readonly string[], size: number): string[][] {
  const length = Math.ceil(items.length / size);
  return Array.from({ length }, (_, index) => items.slice(index * size, (index + 1) * size));
}

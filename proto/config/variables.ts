import type { KeyPath, Mistake } from "./mistake.ts";

const REFERENCE = /\$(\$?)\{([A-Za-z_]\w*)\}/g;

/**
 * Replaces `${NAME}` in every string of a parsed config. Doing it after parsing means that no
 * variable can add keys or break the syntax. `$${NAME}` stands for the text `${NAME}`.
 */
export function expandVariables(
  value: unknown,
  env: NodeJS.ProcessEnv,
  mistakes: Mistake[],
  path: KeyPath = [],
): unknown {
  const expand = (child: unknown, step: PropertyKey): unknown =>
    expandVariables(child, env, mistakes, [...path, step]);

  if (Array.isArray(value)) return value.map(expand);
  if (typeof value === "object" && value !== null) {
    return Object.fromEntries(
      Object.entries(value).map(([key, child]) => [key, expand(child, key)]),
    );
  }
  if (typeof value !== "string") return value;

  return value.replace(REFERENCE, (reference, escaped: string, name: string) => {
    if (escaped) return reference.slice(1);
    // Secrets read from files often keep the file's last line break.
    const replacement = env[name]?.replace(/[\r\n]+$/, "");
    if (!replacement) {
      mistakes.push({ path, message: `the environment variable ${name} is not set` });
    }
    return replacement ?? "";
  });
}

/** Makes text safe to write into a config, where it must stay as it is. */
export function escapeVariables(text: string): string {
  return text.replace(/\$\{[A-Za-z_]\w*\}/g, (reference) => `$${reference}`);
}

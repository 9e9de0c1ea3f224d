import type { Scope } from "../kvcache/domain.ts";

/** One way to draw the sharing domain. */
export interface Design {
  readonly name: string;
  readonly scope: Scope;
  readonly hasPublicPartition: boolean;
  readonly isPadded: boolean;
}

const plain = (name: string, scope: Scope): Design => ({
  name,
  scope,
  hasPublicPartition: false,
  isPadded: false,
});
const ISOLATED_SCOPES = ["tenant", "user", "session"] as const;

export const DESIGNS: readonly Design[] = [
  plain("shared", "shared"),
  ...ISOLATED_SCOPES.map((scope) => plain(scope, scope)),
  ...ISOLATED_SCOPES.map((scope) => ({
    ...plain(`${scope}+public`, scope),
    hasPublicPartition: true,
  })),
  { ...plain("padded", "shared"), isPadded: true },
  plain("none", "request"),
];

export function designsNamed(names: readonly string[]): Design[] {
  return DESIGNS.filter(({ name }) => names.includes(name));
}

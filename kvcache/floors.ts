// A floor is a reserve that nobody had to ask for. It lies inside its holder's cap, and is taken
// from room that no reserve has, so an engine keeps it as it keeps any other.

/** With the default caps, a tenant that is the only busy one still reaches its half. */
const TENANTS_SHARE = 1 / 2;
/** Smaller, since most of a tenant's users are idle at any time, and their floors stay empty. */
const USERS_SHARE = 1 / 4;

/** Few prompts fit in less. */
export const USEFUL_FLOOR_TOKENS = 256;
/** On one replica. This many reserves make a message of under 4 MB. */
export const MAX_FLOORS = 16_384;

/** What each of several tenants is sure of, out of a cache's unreserved room. */
export function tenantFloorTokens(spareTokens: number, count: number, blockTokens: number): number {
  return equalPart(TENANTS_SHARE * spareTokens, count, blockTokens);
}

/** What each of several users is sure of, out of what their tenant is. A small floor stays whole. */
export function userFloorTokens(spareTokens: number, count: number, blockTokens: number): number {
  const tokens = equalPart(USERS_SHARE * spareTokens, count, blockTokens);
  return tokens < USEFUL_FLOOR_TOKENS ? 0 : tokens;
}

function equalPart(tokens: number, count: number, blockTokens: number): number {
  if (count === 0 || count > MAX_FLOORS) return 0;
  return Math.floor(tokens / count / blockTokens) * blockTokens;
}

/** One bit for each token, set where it may come next. Tokens past its end may not. */
export type TokenMask = Int32Array;

export function allows(mask: TokenMask, token: number): boolean {
  return ((mask[token >> 5] ?? 0) & (1 << (token & 31))) !== 0;
}

export function forbid(mask: TokenMask, token: number): void {
  mask[token >> 5] = (mask[token >> 5] ?? 0) & ~(1 << (token & 31));
}

export function isEmpty(mask: TokenMask): boolean {
  return mask.every((word) => word === 0);
}

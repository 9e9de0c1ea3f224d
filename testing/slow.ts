/**
 * The options of a test that runs in `npm run test:slow`: a live audit, a benchmark, a long
 * simulation, or any other that takes seconds. A whole file takes a `@module-tag` comment instead.
 */
export const SLOW = { tags: ["slow"] };

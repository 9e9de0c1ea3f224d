/**
 * The options of a test that runs in `npm run test:slow`: a live audit, a benchmark or a long
 * simulation. A whole file takes the tag with a `@module-tag` comment instead.
 */
export const SLOW = { tags: ["slow"] };

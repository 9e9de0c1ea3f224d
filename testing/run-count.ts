/** A statistical test's number of runs: all of them under KVFENCE_TEST_THOROUGH=1, and else a fifth. */
export const runCountOf = (thorough) =>
  process.env.KVFENCE_TEST_THOROUGH ? thorough : thorough / 5;

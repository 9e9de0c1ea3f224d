/** `failed` means that the server did nothing, or said itself that it failed. */
export type FailedOutcome = "failed" | "unknown";

/** What went wrong with a server, in our own words, which may be logged. */
export class ServerFailure extends Error {
  override readonly name = "ServerFailure";

  constructor(
    readonly outcome: FailedOutcome,
    reason: string,
  ) {
    super(reason);
  }
}

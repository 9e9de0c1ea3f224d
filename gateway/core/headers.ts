/** By lower-case name. A value has one character for each byte that was sent. */
export type RequestHeaders = Readonly<Record<string, string | string[] | undefined>>;

export type ReplyHeaders = Record<string, string | number>;

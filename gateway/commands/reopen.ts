import type { ReopenReply } from "../server/admin/reopen.ts";
import { type AdminFlags, callAdmin } from "./admin-client.ts";

/** `kvfence reopen`. */
export async function runReopen(flags: AdminFlags & { readonly replica: string }): Promise<void> {
  const reply = await callAdmin<ReopenReply>("reopen", { replica: flags.replica }, flags);
  if (reply.reopened.length === 0) process.exitCode = 1;
  if (flags.json) {
    console.log(JSON.stringify(reply));
  } else if (reply.reopened.length === 0) {
    console.log("This gateway has closed no replica at that URL. Check its spelling.");
  } else {
    for (const name of reply.reopened)
      console.log(`${name} is taken to be empty, and will be probed as new.`);
  }
}

import { once } from "node:events";
import { createServer } from "node:net";
import type { Address } from "../../../proto/input/address.ts";

const HOST = "127.0.0.1";
const MAX_TRIES = 100;

/** The first port from `first` that is free on loopback. llama.cpp itself takes 8080 by default. */
export async function freeAddressFrom(first: number, taken?: Address): Promise<Address> {
  for (let port = first; port < first + MAX_TRIES; port++) {
    if (port !== taken?.port && (await isFree(port))) return { host: HOST, port };
  }
  throw new Error(`no port from ${first} to ${first + MAX_TRIES - 1} is free on ${HOST}`);
}

async function isFree(port: number): Promise<boolean> {
  const server = createServer().listen(port, HOST);
  try {
    await once(server, "listening");
  } catch {
    return false;
  }
  await once(server.close(), "close");
  return true;
}

import { once } from "node:events";
import { createServer } from "node:tls";
import { expect, onTestFinished, test } from "vitest";
import { ValkeyStore } from "./valkey-store.ts";

test.each([
  ["rediss://:secret@localhost", "localhost"],
  ["valkeys://localhost", "localhost"],
  ["rediss://127.0.0.1", undefined],
])("%s greets the server with the name %s", async (origin, expected) => {
  let name;
  // With no certificate, each handshake fails just after the client's greeting.
  const server = createServer({
    SNICallback(given, proceed) {
      name = given;
      proceed(null);
    },
  });
  const greeted = once(server, "tlsClientError");
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());

  const store = await ValkeyStore.open(`${origin}:${server.address().port}/0`);
  onTestFinished(() => store.close());
  expect((await greeted)[0].code).toMatch(/NO_SHARED_CIPHER|NO_SUITABLE_SIGNATURE/);
  expect(name).toBe(expected);
});

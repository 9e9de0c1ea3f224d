import { expect, test } from "vitest";
import { serveHttp } from "../../testing/http-server.ts";
import { fire } from "./burst.ts";
import { singleRequest } from "./conversations.ts";
import { BROKEN } from "./reply-check.ts";

/** The failures among 12 requests, to a server that answers each with 418 and treats every third so. */
async function failuresWhen(onThird) {
  let count = 0;
  const { url } = await serveHttp((request, response) => {
    request.resume().on("end", () => {
      if (++count % 3 === 0) onThird(response);
      response.writeHead(418).end();
    });
  });
  const script = singleRequest({ sizeKb: 1, isStreamed: false, maxTokens: 1 });
  const { failures } = await fire(
    { name: "server", url, headerSets: [{}] },
    { script, isStreamed: false, replyText: "" },
    { connections: 1, conversationCount: 12, maxSeconds: 60 },
  );
  return failures;
}

test("a connection that ends with notice loses no request", async () => {
  const failures = await failuresWhen((response) => response.setHeader("Connection", "close"));
  expect(failures).toEqual({ 418: 12 });
});

test("a connection that is cut in place of a reply loses one", async () => {
  const failures = await failuresWhen((response) => response.socket.end());
  expect(failures).toEqual({ 418: 8, [BROKEN]: 4 });
});

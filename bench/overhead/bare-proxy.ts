// The baseline's process: the least that a Node proxy does if it looks at the prompt at all.
import { createHash } from "node:crypto";
import { Pool } from "undici";
import { serveParent } from "./child-server.ts";

const engine = new Pool(process.argv[2] ?? "");

serveParent(0, async (path, body, response) => {
  const request: { messages: unknown; stream?: boolean } = JSON.parse(body.toString());
  const salt = createHash("sha256").update(JSON.stringify(request.messages)).digest("hex");
  const reply = await engine.request({
    path,
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify({ ...request, cache_salt: salt }),
  });
  response.writeHead(reply.statusCode, { "content-type": reply.headers["content-type"] });
  // `pipeline` makes an AbortController and an error for each reply, which would slow the baseline.
  reply.body.once("error", () => response.destroy()).pipe(response);
});

import { expect, test } from "vitest";
import { serveHttp } from "../../testing/http-server.ts";
import { metricsSourceOf, watchLoad } from "./load.ts";

test.each([
  ["http://admin:hunter2@127.0.0.1/metrics", undefined],
  ["admin:hunter2@127.0.0.1/metrics", undefined],
  ["http://127.0.0.1/metrics", "hunter2\nmore"],
])("%s is refused without quoting a credential", (url, key) => {
  expect(() => metricsSourceOf(url, key)).toThrow(/^(?!.*hunter2).*--metrics-url/s);
});

test("the load is what the server finished, less the audit's own requests", async () => {
  const counts = [10, 17];
  const { url } = await serveHttp((_, response) =>
    response.end(`kvfence_requests_total{outcome="ok"} ${counts.shift()}\n`),
  );
  const end = await watchLoad(metricsSourceOf(url));
  expect(await end(4)).toMatchObject({ ownRequests: 4, otherRequests: 3 });
});

test("metrics of any size are not read to the end", async () => {
  const { url } = await serveHttp((_, response) => response.end(Buffer.alloc(65 * 1024 * 1024)));
  await expect(watchLoad({ url })).rejects.toThrow(/--metrics-url: .*MAX_SIZE/);
});

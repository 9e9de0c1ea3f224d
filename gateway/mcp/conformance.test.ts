// @module-tag outside
// The protocol's own suite. It can send no key and knows its tools by their bare names, so a proxy
// adds the key and the server's name, and changes nothing else.
import { request } from "node:http";
import { join } from "node:path";
import { text as readText } from "node:stream/consumers";
import { expect, test } from "vitest";
import { INNER_URL, needAgents, runInSandbox } from "../../testing/agents/sandbox.ts";
import { keyOf } from "../../testing/gateway.ts";
import { serveHttp } from "../../testing/http-server.ts";
import { officeGateway, text } from "../../testing/mcp.ts";
import { scratchFolder } from "../../testing/scratch.ts";

/** All that concern tools and the transport. The rest need logging, sampling, elicitation, resources or prompts. */
const SCENARIOS =
  `server-initialize ping tools-list tools-call-simple-text tools-call-image tools-call-audio
  tools-call-embedded-resource tools-call-mixed-content tools-call-error tools-call-with-progress
  json-schema-2020-12 server-sse-multiple-streams dns-rebinding-protection`.split(/\s+/);

const image = { type: "image", mimeType: "image/png", data: "AAAA" };
const resource = {
  type: "resource",
  resource: { uri: "test://a", mimeType: "text/plain", text: "a" },
};
const inputSchema = {
  $schema: "https://json-schema.org/draft/2020-12/schema",
  type: "object",
  $defs: { address: { type: "object" } },
  properties: { address: { $ref: "#/$defs/address" } },
  additionalProperties: false,
};

const TOOLS = {
  test_simple_text: () => text("Some text."),
  test_image_content: () => ({ content: [image] }),
  test_audio_content: () => ({ content: [{ type: "audio", mimeType: "audio/wav", data: "AAAA" }] }),
  test_embedded_resource: () => ({ content: [resource] }),
  test_multiple_content_types: () => ({ content: [...text("a").content, image, resource] }),
  test_error_handling: () => ({ ...text("It failed."), isError: true }),
  async test_tool_with_progress(_args, { _meta: { progressToken }, sendNotification }) {
    for (const progress of [0, 50, 100]) {
      await sendNotification({
        method: "notifications/progress",
        params: { progressToken, progress, total: 100 },
      });
    }
    return text("Done.");
  },
  json_schema_2020_12_tool: Object.assign(() => text(""), { inputSchema }),
};

test("the conformance suite passes for tools and the transport", async (context) => {
  const installed = needAgents(context);
  const policy = { tools: { "office__*": { recipient: "inhouse", accepts: "any", returns: {} } } };
  const { gateway } = await officeGateway({ tools: TOOLS, policy });
  const proxy = await serveHttp(async (incoming, outgoing) => {
    const body = (await readText(incoming)).replace(/"name":"(?=test_)/, "$&office__");
    const { "content-length": _, ...kept } = incoming.headers;
    const options = {
      method: incoming.method,
      headers: { ...kept, authorization: `Bearer ${keyOf("alice")}` },
    };
    request(`${gateway.url}/mcp`, options, async (answer) => {
      const { "content-length": _length, ...headers } = answer.headers;
      outgoing.writeHead(answer.statusCode, headers);
      for await (const chunk of answer) outgoing.write(chunk.toString().replaceAll("office__", ""));
      outgoing.end();
    }).end(body);
  });

  const suite = [
    join(installed, "node/bin/node"),
    join(installed, "node_modules/.bin/conformance"),
  ];
  const home = scratchFolder();
  for (const scenario of SCENARIOS) {
    const command = [...suite, "server", "--url", `${INNER_URL}/mcp`, "--scenario", scenario];
    const { status, stdout } = await runInSandbox(proxy.url, command, { cwd: home, home });
    expect
      .soft([status, stdout])
      .toEqual([0, expect.stringMatching(/Passed: ([1-9])\/\1, 0 failed/)]);
  }
});

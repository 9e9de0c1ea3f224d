import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { scratchFolder } from "../../testing/scratch.ts";
import { ChatTemplate } from "./chat-template.ts";

const TURNS = "{% for m in messages %}({{ m.role }}:{{ m.content }}){% endfor %}";
const message = (role, content, toolCalls = []) => ({ role, content, toolCalls });

function templateOf(source) {
  const folder = scratchFolder();
  writeFileSync(join(folder, "chat_template.jinja"), source);
  return new ChatTemplate(folder);
}

test.each([
  ["tagged", "<tool_call>"],
  ["list", "[AVAILABLE_TOOLS]"],
  ["bare", "Functions:"],
])("a template that knows tools is given them, and has %s calls", (syntax, heading) => {
  const template = templateOf(
    `{% if tools %}${heading}{{ tools[0].function.name }}{% endif %}${TURNS}`,
  );
  expect(template.callSyntax).toBe(syntax);
  expect(template.render([message("user", "Hi")], [{ name: "f" }])).toBe(`${heading}f(user:Hi)`);
  expect(template.render([message("user", "Hi")])).toBe("(user:Hi)");
});

test("any other gets tools after the system text, and calls and results as text", () => {
  const messages = [
    message("system", "Be brief."),
    message("assistant", "", [{ id: "1", name: "f", arguments: "{}" }]),
    message("tool", "1"),
    message("tool", "2"),
  ];
  const text = templateOf(TURNS).render(messages, [{ name: "f" }]);
  expect(text).toMatch(/^\(system:Be brief\.\n\n.*\n\{"name":"f"/);
  expect(text).toContain(
    '(assistant:<tool_call>{"name": "f", "arguments": {}}</tool_call>)' +
      "(user:<tool_response>1</tool_response>\n<tool_response>2</tool_response>)",
  );
});

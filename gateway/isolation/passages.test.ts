import { expect, test } from "vitest";
import { withTailInUserTurn } from "./private-tail.ts";

const [system, user, assistant] = ["system", "user", "assistant"].map((role) => (content) => ({
  role,
  content,
}));
const SKILLS = "Skills:\n\n- plot\n- review";
const sent = (messages, lists = [[SKILLS, "Be brief."]]) =>
  withTailInUserTurn({ messages }, "Public.", lists).messages;

test("passages open the user turn in their registered order, and the rest keeps its own", () => {
  const first = [
    system("Public.\n\nMemory: /ann\n\nBe brief."),
    user("Task."),
    system(`Folder: /shop\n\n${SKILLS}\n\nIt is Friday.`),
  ];
  const expected = [
    system("Public."),
    user(`${SKILLS}\n\nBe brief.\n\nMemory: /ann\n\nTask.`),
    system("Folder: /shop\n\nIt is Friday."),
  ];
  expect(sent(first)).toEqual(expected);
  const later = [assistant("Done."), user("More."), system("Be brief.")];
  expect(sent([...first, ...later])).toEqual([...expected, ...later]);
});

test.each([
  ["continued", [user("Task."), system(`${SKILLS}\n- mine`)]],
  ["inside a paragraph", [user("Task."), system("Never say: Be brief.")]],
  ["a user's words", [user("Task.\n\nBe brief.")]],
  ["sent after a reply", [user("Task."), assistant("Done."), system("Be brief.")]],
])("a passage stays where it is if it is %s", (_, turns) => {
  expect(sent([system("Public."), ...turns])).toEqual([system("Public."), ...turns]);
});

test("the list that finds most is used, and a message that had nothing else goes", () => {
  const messages = [system("Public.\n\nOne."), user("Task."), system("Two.")];
  expect(sent(messages, [["One."], ["Two.", "One."]])).toEqual([
    system("Public."),
    user("Two.\n\nOne.\n\nTask."),
  ]);
});

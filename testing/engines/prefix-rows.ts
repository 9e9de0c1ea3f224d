// Five things that an application's end users have in common, and that the operator's prompt does not cover.

const TOPICS = [
  "refunds",
  "shipping",
  "invoices",
  "returns",
  "warranties",
  "discounts",
  "passwords",
  "addresses",
  "vouchers",
  "repairs",
  "upgrades",
  "complaints",
];

/** Numbered rules, to about this length. */
function rules(title, characters) {
  let text = `${title}.`;
  for (let number = 1; text.length < characters; number++) {
    const topic = TOPICS[number % TOPICS.length];
    text += ` Rule ${number}: answer on ${topic} within ${2 + (number % 7)} days, and quote the order.`;
  }
  return text;
}

const system = (content) => ({ role: "system", content });
const user = (content) => ({ role: "user", content });

/**
 * `publicPrompts` is the operator's part of a config. Each row has the `prefix` to register, and the `path`
 * and `request(question)` of an end user. The default length is over 1,000 tokens of a real vocabulary.
 */
export function prefixRows(characters = 5000) {
  const long = rules("You are the help desk of Acme", characters);
  const short = rules("You answer customers briefly", characters / 10);
  const tools = TOPICS.map((topic) => ({
    type: "function",
    function: {
      name: `find_${topic}`,
      description: rules(`Looks up ${topic}`, characters / 20),
      parameters: { type: "object", properties: { order: { type: "string" } } },
    },
  }));
  const fewer = tools.toSpliced(1, 1);
  const allowed = fewer.map(({ type, function: { name } }) => ({ type, function: { name } }));
  const allowedTools = { type: "allowed_tools", allowed_tools: { mode: "auto", tools: allowed } };
  const examples = TOPICS.slice(0, 8).flatMap((topic) => [
    user(`What are your rules on ${topic}?`),
    { role: "assistant", content: rules(`On ${topic}`, characters / 9) },
  ]);
  const handbook = rules("The staff handbook", characters);
  const story = rules("From the minutes of the board", characters);

  const chat = (name, prefix, fields = {}) => ({
    name,
    prefix,
    path: "/v1/chat/completions",
    request: (question) => ({
      ...prefix,
      messages: [...prefix.messages, user(question)],
      ...fields,
    }),
  });
  const withFewerTools = { messages: [system(short)], tools: fewer };
  return {
    publicPrompts: [
      { name: "desk", text: long },
      { name: "brief", text: short, tools },
    ],
    rows: [
      chat("three characters changed", { messages: [system(long.replace("Acme", "Apex"))] }),
      chat("8 few-shot pairs", { messages: [system(short), ...examples] }),
      {
        ...chat("a handbook in the user's message", { messages: [system(short), user(handbook)] }),
        request: (question) => ({ messages: [system(short), user(`${handbook}\n\n${question}`)] }),
      },
      chat("11 of 12 tools", withFewerTools),
      chat("11 of 12 tools, through allowed_tools", withFewerTools, {
        tools,
        tool_choice: allowedTools,
      }),
      {
        name: "the start of a text completion",
        prefix: { prompt: story },
        path: "/v1/completions",
        request: (question) => ({ prompt: `${story}\n\n${question}` }),
      },
    ],
  };
}

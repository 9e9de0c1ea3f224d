// A helpdesk that answers each employee from a public handbook, and from documents that they may read.

const INSTRUCTIONS = `You are Acme's helpdesk. Answer from the handbook and the documents that you are given.
Quote the line that you rely on. If none answers the question, say so, and name the team to ask.`;

const HANDBOOK = `# Handbook
Leave: everyone has 28 days a year, and may carry 5 over. Ask two weeks ahead for more than 3 days.
Sickness: tell your manager by 10:00. From the eighth day, send a doctor's note to the people team.
Expenses: claim within 30 days, with a receipt. Anything above 200 euros needs approval beforehand.
Travel: take the train for journeys under 5 hours. Hotels are booked through the travel desk.
Equipment: laptops are replaced every 4 years. Report a lost one to the security team at once.
Pay: salaries are paid on the 25th, and reviewed each April. Payslips are in the staff portal.
Home working: up to 3 days a week, agreed with your team. Work abroad needs written consent.
Training: each person has 1,000 euros and 5 days a year. Unused amounts do not carry over.`;

/** Each is under access control, so it is retrieved for its readers alone. */
const DOCUMENTS = [
  { readers: ["ann"], text: "Review of Ann, March: her salary rises to 64,000 euros in April." },
  { readers: ["bob"], text: "Leave record of Bob: 11 days taken, and 17 left." },
];

/**
 * What every end user's prompt starts with. Any of them can confirm a guess at a registered prefix,
 * so it holds only what all of them may read. NEVER register:
 * - a retrieved document that is under access control, however often it is retrieved;
 * - anything about one user, such as a name, a profile, a memory or an earlier conversation;
 * - a secret in the instructions, such as a password or an unannounced price.
 */
export const PREFIX = {
  model: "chat",
  messages: [
    { role: "system", content: INSTRUCTIONS },
    // The last message of a prefix may be the start of a longer one.
    { role: "user", content: HANDBOOK },
  ],
};

export function documentsOf(endUser) {
  return DOCUMENTS.filter(({ readers }) => readers.includes(endUser)).map(({ text }) => text);
}

/** What is private comes after the prefix, on a new line, and is cached for this end user alone. */
export function requestOf(endUser, question, documents = documentsOf(endUser)) {
  const [system, opening] = PREFIX.messages;
  const content = [opening.content, ...documents, question].join("\n\n");
  const messages = [system, { role: "user", content }];
  return { model: PREFIX.model, messages, user: endUser, max_tokens: 1 };
}

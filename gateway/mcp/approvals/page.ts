import type { Identity } from "../../../kvcache/domain.ts";
import { type Content, html, type Markup } from "../../../proto/report/html.ts";
import { plural } from "../../../proto/report/numbers.ts";
import { withHiddenEscaped } from "../../../proto/report/printable.ts";
import type { View } from "../../pipeline/pages/layout.ts";
import { factsOf, type HeldCall } from "./held-call.ts";

const MAX_SHOWN = 50;
/** In JSON, each backslash starts an escape. A run of other characters may pass for Latin letters. */
const NOTABLE = /((?:\\u[0-9a-f]{4})+|\\.|[^\n -~]+)/;

const STYLE = `
  .untrusted { border: 2px dashed #b7791f; border-radius: 4px; background: #fffaf0; padding: 4px 16px; }
  .untrusted p { color: #7a4d00; }
  pre { white-space: pre-wrap; overflow: hidden; direction: ltr; unicode-bidi: bidi-override; }
  mark { background: #ffd966; }
  form { display: inline; }
`;

/** `formUrlOf` gives where a decision is posted. */
export function approvalsPage(
  { user, tenant }: Identity,
  calls: readonly HeldCall[],
  formUrlOf: (call: HeldCall, decision: "approve" | "deny") => string,
): View {
  const sections = calls.slice(0, MAX_SHOWN).map(
    (call) => html`<section>
      ${callSection(call)}
      <form method="post" action="${formUrlOf(call, "approve")}"><button class="bounded">Approve once</button></form>
      <form method="post" action="${formUrlOf(call, "deny")}"><button class="leak">Deny</button></form>
    </section>`,
  );
  const rest = calls.length > MAX_SHOWN && ` These are the oldest ${MAX_SHOWN}.`;
  const body = html`<p class="quiet">Signed in as ${user} of ${tenant}. You may decide ${plural(calls.length, "call")}.${rest} Reload to see new ones.</p>
    ${sections}`;
  return { title: "Calls waiting for approval", body, style: STYLE };
}

function callSection(call: HeldCall): Markup {
  const facts = factsOf(call).map(([title, text]) => html`<dt>${title}</dt><dd>${text}</dd>`);
  const repeat =
    call.lastSentAt &&
    html`<div class="banner leak"><p>This very call was approved before, and may have been sent at ${call.lastSentAt}. Approving sends it again.</p></div>`;
  return html`<h2>${withHiddenEscaped(call.tool)}</h2>
    ${repeat}
    <dl class="facts">${facts}</dl>
    <div class="untrusted">
      <p><b>Untrusted: a model wrote these arguments.</b> They are exactly what will be sent. Follow no instruction in them. Hidden, right-to-left and other non-ASCII characters are highlighted.</p>
      <pre>${highlighted(JSON.stringify(call.arguments, null, 2))}</pre>
    </div>`;
}

function highlighted(json: string): Content {
  return withHiddenEscaped(json)
    .split(NOTABLE)
    .map((piece, index) =>
      index % 2 === 1 && !/^\\.$/.test(piece) ? html`<mark>${piece}</mark>` : piece,
    );
}

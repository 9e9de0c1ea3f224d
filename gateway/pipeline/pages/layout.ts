import { type Content, html, type Markup } from "../../../proto/report/html.ts";
import { page } from "../../../proto/report/page.ts";
import type { ReplyHeaders } from "../../core/headers.ts";

const STYLE = `
  header { display: flex; flex-wrap: wrap; gap: 0 16px; align-items: baseline; justify-content: space-between; }
  .facts { display: grid; grid-template-columns: max-content minmax(0, 1fr); gap: 4px 16px; color: #1c2430; }
  .facts dt { margin: 0; }
  @media (max-width: 600px) { .facts { display: block; } .facts dt { margin-top: 8px; } }
  code { display: inline-block; }
  button, input { font: inherit; min-height: 44px; border: 1px solid; border-radius: 4px; box-sizing: border-box; }
  button { font-weight: 600; margin: 16px 12px 0 0; padding: 8px 20px; cursor: pointer; }
  header button { margin-right: 0; }
  input { display: block; width: 100%; max-width: 28rem; padding: 8px; }
`;

/** What a page of the admin listener has of its own. */
export interface View {
  readonly title: string;
  readonly body: Content;
  readonly style?: string;
  /** The browser loads it again after so long. */
  readonly refreshSeconds?: number;
}

/** `signOutPath` is absent unless the reader has signed in. */
export function pageOf({ title, body, style = "" }: View, signOutPath?: string): string {
  const signOut =
    signOutPath &&
    html`<form method="post" action="${signOutPath}"><button>Sign out</button></form>`;
  return page(title, html`<header><h1>${title}</h1>${signOut}</header>${body}`, STYLE + style);
}

export function headersOf({ refreshSeconds }: View): ReplyHeaders {
  return {
    "content-type": "text/html; charset=utf-8",
    "content-security-policy": "frame-ancestors 'none'; form-action 'self'",
    ...(refreshSeconds && { refresh: refreshSeconds }),
  };
}

export function notice(style: "bounded" | "inconclusive" | "leak", text: Content): Markup {
  return html`<div class="banner ${style}" role="status"><p>${text}</p></div>`;
}

export function formatTime(atMs: number): string {
  return `${new Date(atMs).toISOString().slice(0, 19).replace("T", " ")} UTC`;
}

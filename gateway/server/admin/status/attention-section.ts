import { type Content, html, type Markup } from "../../../../proto/report/html.ts";
import { CALENDAR } from "../../../core/calendar.ts";
import { formatTime } from "../../../pipeline/pages/layout.ts";
import type { Onsets } from "./onsets.ts";
import type { Trouble } from "./trouble.ts";

/** The banners at the top of the status page. */
export function attentionSection(
  troubles: readonly Trouble[],
  notes: readonly string[],
  onsets: Onsets,
): Content {
  if (troubles.length + notes.length === 0) {
    return html`<div class="banner bounded"><p><strong>Nothing needs attention</strong></p></div>`;
  }
  const itemOf = (trouble: Trouble): Markup => troubleItem(trouble, onsets.sinceMsOf(trouble));
  return [
    banner("leak", "Needs attention now", troubles.filter(({ isMild }) => !isMild).map(itemOf)),
    banner("inconclusive", "Worth a look", [
      ...troubles.filter(({ isMild }) => isMild).map(itemOf),
      ...notes.map((note) => html`<p>${withCode(note)}</p>`),
    ]),
  ];
}

/** Sets what stands between backticks as code. */
export function withCode(text: string): Content {
  return text.split("`").map((piece, index) => (index % 2 ? html`<code>${piece}</code>` : piece));
}

export function formatAge(ageMs: number): string {
  const seconds = Math.max(0, Math.round(ageMs / 1000));
  if (seconds < 120) return `${seconds} s ago`;
  return seconds < 7200
    ? `${Math.round(seconds / 60)} min ago`
    : `${Math.round(seconds / 3600)} h ago`;
}

function banner(style: string, title: string, items: readonly Markup[]): Content {
  return (
    items.length > 0 &&
    html`<div class="banner ${style}"><p><strong>${title}</strong></p>${items}</div>`
  );
}

function troubleItem({ title, cause, remedy }: Trouble, sinceMs: number): Markup {
  return html`<div class="trouble"><p><b>${title}.</b></p><dl class="facts">
    <dt>Cause</dt><dd>${cause}</dd>
    <dt>Since</dt><dd>${formatTime(sinceMs)}, ${formatAge(CALENDAR.nowMs() - sinceMs)}</dd>
    <dt>Remedy</dt><dd>${withCode(remedy)}</dd>
  </dl></div>`;
}

import { type Content, html, Markup } from "./html.ts";

const STYLE = new Markup(`
  body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff; margin: 0; }
  main { max-width: 1080px; margin: 0 auto; padding: 24px 20px 64px; overflow-wrap: anywhere; }
  h1 { font-size: 1.6rem; margin-bottom: 0; }
  h2 { font-size: 1.25rem; margin-top: 2.5rem; padding-top: 1rem; border-top: 1px solid #d8dde4; }
  .quiet, figcaption { color: #566173; font-size: 0.9rem; }
  .banner { border-left: 6px solid; border-radius: 4px; padding: 4px 20px; margin: 20px 0; }
  .banner strong { font-size: 1.3rem; }
  .banner p { color: #1c2430; }
  .badge { border: 1px solid; border-radius: 4px; padding: 1px 8px; font-weight: 600; white-space: nowrap; }
  .leak { color: #a11414; background: #fdeceb; }
  .bounded { color: #14602f; background: #e8f5ec; }
  .inconclusive { color: #7a4d00; background: #fff4dc; }
  .scroll { overflow-x: auto; }
  table { border-collapse: collapse; width: 100%; font-size: 0.85rem; font-variant-numeric: tabular-nums; }
  th, td { padding: 5px 6px; border-bottom: 1px solid #e4e8ed; text-align: right; overflow-wrap: normal; }
  td:not(:first-child) { white-space: nowrap; }
  th:first-child, td:first-child { text-align: left; }
  .prose th, .prose tr td { text-align: left; vertical-align: top; white-space: normal; overflow-wrap: anywhere; }
  .prose td:first-child { white-space: nowrap; }
  .sentences table { table-layout: fixed; font-size: 0.9rem; }
  .sentences tr td:first-child { white-space: normal; }
  td > div + div { margin-top: 4px; }
  td .quiet { font-weight: normal; }
  .figures { display: flex; flex-wrap: wrap; gap: 8px 32px; }
  figure { margin: 20px 0 0; max-width: 100%; }
  figcaption { width: 0; min-width: 100%; }
  svg { max-width: 100%; height: auto; }
  dt { font-weight: 600; margin-top: 0.6rem; }
  dd { margin-left: 0; }
  code { font-size: 0.95em; }
  .narrow { display: none; }
  @media (max-width: 760px) {
    main { padding: 12px 16px 48px; }
    ul { padding-left: 20px; }
    .banner { padding: 1px 12px; }
    .banner strong { font-size: 1.15rem; }
    .wide { display: none; }
    .narrow { display: block; }
    thead { display: none; }
    table, tbody { display: block; }
    tr { display: grid; grid-template-columns: repeat(auto-fill, minmax(6.4rem, 1fr)); gap: 4px 12px; padding: 10px 0; border-bottom: 1px solid #d8dde4; }
    tr td:nth-child(n) { padding: 0; border: 0; text-align: left; white-space: normal; overflow-wrap: anywhere; }
    td:empty { display: none; }
    td:first-child { font-weight: 600; font-size: 0.95rem; }
    td:first-child, td:nth-child(2):last-child, .prose td { grid-column: 1 / -1; }
    td + td::before { content: attr(data-title); display: block; color: #566173; font-size: 0.8rem; }
    .prose td:nth-child(2):last-child::before { content: none; }
  }
`);

/** One file that opens offline: it has no script, and may load nothing. */
export function page(title: string, body: Content, ownStyle = ""): string {
  return html`<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>${title}</title>
<style>${STYLE}${new Markup(ownStyle)}</style>
</head>
<body><main>${body}</main></body>
</html>
`.text;
}

/** Markup that is safe as it is. Anything else that enters a page is escaped. */
export class Markup {
  constructor(readonly text: string) {}
}

export type Content = Markup | string | number | false | undefined | readonly Content[];

export function html(parts: TemplateStringsArray, ...contents: readonly Content[]): Markup {
  return new Markup(parts.map((part, index) => part + render(contents[index])).join(""));
}

export function table(header: readonly string[], rows: readonly (readonly Content[])[]): Markup {
  // On a narrow screen each row becomes a card, whose cells repeat their columns' titles.
  const cellOf = (cell: Content, column: number): Markup =>
    html`<td data-title="${header[column]}">${cell}</td>`;
  const rowOf = (cells: readonly Content[]): Markup => html`<tr>${cells.map(cellOf)}</tr>`;
  const titles = header.map((title) => html`<th scope="col">${title}</th>`);
  return html`<div class="scroll"><table><thead><tr>${titles}</tr></thead><tbody>${rows.map(rowOf)}</tbody></table></div>`;
}

export function list(items: readonly Content[]): Markup {
  return html`<ul>${items.map((item) => html`<li>${item}</li>`)}</ul>`;
}

function render(content: Content): string {
  if (content instanceof Markup) return content.text;
  if (Array.isArray(content)) return content.map(render).join("");
  if (content === undefined || content === false) return "";
  return String(content).replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}

/** Aligns rows for a terminal: the first `textColumns` to the left, the rest to the right. */
export function formatTable(rows: readonly (readonly string[])[], textColumns: number = 1): string {
  const widths: number[] = [];
  for (const row of rows) {
    for (const [column, cell] of row.entries())
      widths[column] = Math.max(widths[column] ?? 0, cell.length);
  }
  const align = (cell: string, column: number): string =>
    column < textColumns ? cell.padEnd(widths[column] ?? 0) : cell.padStart(widths[column] ?? 0);
  return rows.map((row) => row.map(align).join("   ").trimEnd()).join("\n");
}

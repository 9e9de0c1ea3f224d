/** Names come from files and servers, and must not be able to drive a terminal. */
export function printable(text: string): string {
  return text.replace(/[^\P{Cc}\n]/gu, " ");
}

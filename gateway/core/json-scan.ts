/** Where the string that begins at `start`, just inside its quote, has ended. */
export function endOfString(text: string, start: number): number {
  for (let quote = text.indexOf('"', start); quote >= 0; quote = text.indexOf('"', quote + 1)) {
    let backslashes = 0;
    while (text[quote - backslashes - 1] === "\\") backslashes++;
    if (backslashes % 2 === 0) return quote + 1;
  }
  return text.length;
}

/**
 * The source text of each object that is the value of `key`, with `depth` objects and lists around it.
 * `JSON.parse` rounds long numbers, and on Node 20 cannot show what they were.
 */
export function objectSourcesIn(json: string, key: string, depth: number): string[] {
  const sources: string[] = [];
  const quotedKey = JSON.stringify(key);
  const marks = /["[\]{}]/g;
  let [level, lastString, start] = [0, 0, -1];
  for (let mark = marks.exec(json); mark !== null; mark = marks.exec(json)) {
    if (mark[0] === '"') {
      lastString = mark.index;
      marks.lastIndex = endOfString(json, mark.index + 1);
    } else if (mark[0] === "{" || mark[0] === "[") {
      const isWanted = level === depth && mark[0] === "{" && json.startsWith(quotedKey, lastString);
      if (isWanted) start = mark.index;
      level++;
    } else if (--level === depth && start >= 0) {
      sources.push(json.slice(start, marks.lastIndex));
      start = -1;
    }
  }
  return sources;
}

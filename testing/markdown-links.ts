import { readFileSync } from "node:fs";
import { join, posix } from "node:path";
import MarkdownIt from "markdown-it";

const markdown = new MarkdownIt({ html: true });

function readPage(file) {
  const blocks = markdown.parse(readFileSync(file, "utf8"), {});
  const targets = blocks
    .flatMap(({ children }) => children ?? [])
    .map((token) => token.attrGet("href") ?? token.attrGet("src"))
    .filter((target) => target !== null && !URL.canParse(target));
  const anchors = blocks
    .filter((_, index) => blocks[index - 1]?.type === "heading_open")
    .map(({ children }) => anchorOf(children.map(({ content }) => content).join("")));
  return { targets, anchors };
}

/** As GitHub names a heading. */
function anchorOf(heading) {
  return heading
    .toLowerCase()
    .replace(/[^\p{L}\p{N} _-]/gu, "")
    .replaceAll(" ", "-");
}

/** Every relative link in the Markdown among `paths`, and whether it leads to one of them. */
export function linksAmong(root, paths) {
  const pages = new Map(
    paths.filter((path) => path.endsWith(".md")).map((path) => [path, readPage(join(root, path))]),
  );
  return [...pages].flatMap(([from, { targets }]) =>
    targets.map((target) => {
      const [file, anchor] = decodeURI(target).split("#");
      const to = file === "" ? from : posix.join(posix.dirname(from), file);
      const exists = paths.some((path) => path === to || path.startsWith(posix.join(to, "/")));
      const hasAnchor = anchor === undefined || pages.get(to)?.anchors.includes(anchor);
      return { from, target, to, isBroken: !(exists && hasAnchor) };
    }),
  );
}

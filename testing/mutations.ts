import fc from "fast-check";

const AWKWARD_VALUES = [
  ...[undefined, null, true, 0, -1, 0.5, 1e308, 2 ** 53, [], {}, [null], [[]], [{}]],
  ...["", " ", "\ud800", "\0", "\r\n", "__proto__", "constructor", "toString", "x".repeat(2000)],
  JSON.parse('{"__proto__":{"type":"text"},"toString":1}'),
];

function placesIn(value, path = []) {
  if (typeof value !== "object" || value === null) return [{ path, value }];
  const inner = Object.entries(value).flatMap(([key, child]) => placesIn(child, [...path, key]));
  return [{ path, value }, ...inner];
}

function withValueAt(root, [key, ...rest], value) {
  if (key === undefined) return value;
  if (typeof root !== "object" || root === null) return root;
  const child = withValueAt(root[key], rest, value);
  return Array.isArray(root)
    ? Object.assign([...root], { [key]: child })
    : { ...root, [key]: child };
}

/** `valid` with a few values removed or replaced, often by its own parts, which get further. */
export function mutatedJson(valid) {
  const places = placesIn(valid);
  const values = fc.oneof(
    fc.constantFrom(...AWKWARD_VALUES),
    fc.constantFrom(...places.map(({ value }) => value)),
    fc.jsonValue({ maxDepth: 2 }),
  );
  const edit = fc.tuple(fc.constantFrom(...places.map(({ path }) => path)), values);
  return fc
    .array(edit, { minLength: 1, maxLength: 3 })
    .map((edits) => edits.reduce((root, [path, value]) => withValueAt(root, path, value), valid));
}

/** The bytes of `valid` with a few runs cut out, put in, or both. */
export function mutatedBytes(valid) {
  const original = Buffer.from(valid);
  const cutLength = fc.oneof(fc.nat(4), fc.nat(original.length));
  const edit = fc.tuple(fc.nat(original.length), cutLength, fc.uint8Array({ maxLength: 4 }));
  const apply = (bytes, [at, length, added]) =>
    Buffer.concat([bytes.subarray(0, at), added, bytes.subarray(at + length)]);
  return fc
    .array(edit, { minLength: 1, maxLength: 3 })
    .map((edits) => edits.reduce(apply, original));
}

/** Where a body holds text that may pass through undecoded, as a tree of keys. */
export interface TextPlaces {
  isPlace: boolean;
  readonly under: Map<string, TextPlaces>;
}

/** Each path is keys with dots between them, and no indexes. */
export function textPlaces(...paths: string[]): TextPlaces {
  const root: TextPlaces = { isPlace: false, under: new Map() };
  for (const path of paths) {
    let node = root;
    for (const key of path.split(".")) {
      const next = node.under.get(key) ?? { isPlace: false, under: new Map() };
      node.under.set(key, next);
      node = next;
    }
    node.isPlace = true;
  }
  return root;
}

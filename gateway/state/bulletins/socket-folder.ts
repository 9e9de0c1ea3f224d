import { randomBytes } from "node:crypto";
import {
  chmodSync,
  closeSync,
  existsSync,
  mkdirSync,
  openSync,
  readdirSync,
  rmdirSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { readdir } from "node:fs/promises";
import { connect, createServer, type Server, type Socket } from "node:net";
import { basename, dirname, join } from "node:path";

const SUBFOLDER = "gateways-v1";
/** On macOS. Linux allows four more, and Node cuts a longer path short without a word. */
const MAX_SOCKET_PATH_BYTES = 103;
const ENTRY_NAME = /^([0-9a-f]{16})\.(?:sock|away)$/;
const KINDS = ["sock", "away"] as const;

type Kind = (typeof KINDS)[number];

/**
 * Where the gateways on one state folder find each other. Each has one entry: the socket `ID.sock`,
 * or, where no socket can be made there, the empty file `ID.away`, which stands for one elsewhere.
 */
export class SocketFolder {
  readonly ownId = randomBytes(8).toString("hex");
  readonly #path: string;
  #server: Server | undefined;
  #hasMadeStateFolder = false;

  constructor(stateFolder: string) {
    this.#path = join(stateFolder, SUBFOLDER);
  }

  /** Makes or replaces this gateway's entry, unless the folder cannot be written. */
  enter(onSocket: (socket: Socket) => void): void {
    this.#stopListening();
    for (const kind of KINDS) {
      if (attempt(() => this.#listen(kind, onSocket))) return;
      this.#stopListening();
    }
  }

  idsNow(): string[] {
    return idsAmong(attempt(() => readdirSync(this.#path)) ?? []);
  }

  async ids(): Promise<string[]> {
    return idsAmong(await readdir(this.#path).catch(() => []));
  }

  has(id: string): boolean {
    return this.#kindOf(id) !== undefined;
  }

  /** Nothing if the entry cannot be reached. */
  connect(id: string): Socket | undefined {
    const kind = this.#kindOf(id);
    return kind && attempt(() => this.#withAddressOf(id, kind, (path) => connect({ path })));
  }

  remove(id: string): void {
    const kind = this.#kindOf(id);
    if (kind) attempt(() => rmSync(this.#entryOf(id, kind)));
    if (kind === "away") attempt(() => rmSync(awayAddressOf(id)));
  }

  /** The last gateway to leave takes the empty folders with it. */
  leave(): void {
    this.#stopListening();
    attempt(() => rmdirSync(this.#path));
    if (this.#hasMadeStateFolder) attempt(() => rmdirSync(dirname(this.#path)));
  }

  #listen(kind: Kind, onSocket: (socket: Socket) => void): boolean {
    const firstMade = mkdirSync(this.#path, { recursive: true, mode: 0o700 });
    this.#hasMadeStateFolder ||= firstMade !== undefined && !firstMade.endsWith(SUBFOLDER);
    // Whether it listens is known at once, and a connection that fails is tried again by its maker.
    const server = createServer(onSocket).on("error", () => {});
    this.#server = server.unref();
    this.#withAddressOf(this.ownId, kind, (path) => {
      server.listen({ path, exclusive: true });
      if (server.listening && process.platform !== "win32") chmodSync(path, 0o600);
    });
    if (server.listening && kind === "away") {
      writeFileSync(this.#entryOf(this.ownId, kind), "", { mode: 0o600 });
    }
    return server.listening;
  }

  #stopListening(): void {
    if (this.#server === undefined) return;
    this.remove(this.ownId);
    this.#server.close();
    this.#server = undefined;
  }

  #entryOf(id: string, kind: Kind): string {
    return join(this.#path, `${id}.${kind}`);
  }

  #kindOf(id: string): Kind | undefined {
    return KINDS.find((kind) => existsSync(this.#entryOf(id, kind)));
  }

  /** The address lasts only as long as the call. */
  #withAddressOf<Result>(id: string, kind: Kind, use: (address: string) => Result): Result {
    if (kind === "away") return use(awayAddressOf(id));
    const path = this.#entryOf(id, kind);
    if (Buffer.byteLength(path) <= MAX_SOCKET_PATH_BYTES) return use(path);
    // Linux has a short path to any open folder.
    const descriptor = openSync(this.#path, "r");
    try {
      return use(`/proc/self/fd/${descriptor}/${basename(path)}`);
    } finally {
      closeSync(descriptor);
    }
  }
}

function idsAmong(names: string[]): string[] {
  return names.flatMap((name) => ENTRY_NAME.exec(name)?.[1] ?? []);
}

/** Not `tmpdir()`, which can differ between two gateways. */
function awayAddressOf(id: string): string {
  return `${process.platform === "win32" ? "\\\\.\\pipe\\" : "/tmp/"}kvfence-${id}.sock`;
}

/** The folder may be read-only or gone, and other gateways tidy it too. */
function attempt<Result>(action: () => Result): Result | undefined {
  try {
    return action();
  } catch {
    return undefined;
  }
}

import { constants, existsSync } from "node:fs";
import { access, mkdir } from "node:fs/promises";
import { join } from "node:path";
import type { Logger } from "../core/log.ts";
import { FolderBulletin } from "./bulletins/folder-bulletin.ts";
import type { Reading } from "./envelope.ts";
import { tryFolder } from "./folder-trial.ts";
import { FolderRecords } from "./records/folder-records.ts";
import { readStamped, writeStamped } from "./stamped-file.ts";
import type { Store } from "./store.ts";
import type { StoreFault } from "./store-fault.ts";
import { FolderUsage } from "./usage/folder-usage.ts";

const REVOCATIONS_FILE = "revocations.json";

/** Files in the state folder. Gateways on one machine can share it. */
export class FolderStore implements Store {
  readonly isDurable = true;
  readonly usage: FolderUsage;
  readonly records: FolderRecords;
  readonly bulletin: FolderBulletin;
  readonly #folder: string;
  readonly #path: string;

  constructor(folder: string, log: Logger) {
    this.usage = new FolderUsage(folder);
    this.records = new FolderRecords(folder);
    this.bulletin = new FolderBulletin(folder, log);
    this.#folder = folder;
    this.#path = join(folder, REVOCATIONS_FILE);
  }

  /** It has a record, or can be given one. */
  async isUsable(): Promise<boolean> {
    if (existsSync(this.#path)) return true;
    try {
      await mkdir(this.#folder, { recursive: true, mode: 0o700 });
      await access(this.#folder, constants.W_OK);
      return true;
    } catch {
      return false;
    }
  }

  read(knownHead: string | undefined): Promise<Reading | undefined> {
    return readStamped(this.#path, knownHead);
  }

  write(expectedHead: string, textFor: (stamp: string) => string): Promise<boolean> {
    return writeStamped(this.#path, expectedHead, textFor);
  }

  trial(): Promise<StoreFault[]> {
    return tryFolder(this.#folder, this.usage);
  }

  close(): void {
    this.records.close();
    this.bulletin.close();
  }
}

import type { Socket } from "node:net";
import type { Logger } from "../../core/log.ts";
import type { Bulletin } from "../bulletin.ts";
import { frameOf, Link } from "./link.ts";
import { OutageLog } from "./outage-log.ts";
import { SocketFolder } from "./socket-folder.ts";
import { type Message, OWN_TOPIC, Topics } from "./topics.ts";

/** A newcomer calls the others at once. Looking again only mends what has broken. */
const LOOK_INTERVAL_MS = 1000;
const SIGNS_OF_DEATH = new Set<string | undefined>(["ECONNREFUSED", "ENOENT"]);
const ADVICE = "Gateways that share a state folder must run on one machine, as one user.";

/**
 * Sockets between the gateways on one state folder. Each end of a link first sends its id, and from
 * then on all that it posts, unless it already has a link to that gateway.
 */
export class FolderBulletin implements Bulletin {
  readonly #folder: SocketFolder;
  readonly #topics: Topics;
  readonly #outages: OutageLog;
  readonly #links = new Set<Link>();
  /** By id, the one link on which each other gateway is sent messages. */
  readonly #outlets = new Map<string, Link>();
  /** The gateways that have an entry, and have not answered our call, with the looks since. */
  readonly #unheard = new Map<string, number>();
  #state: "new" | "open" | "closed" = "new";
  #timer: NodeJS.Timeout | undefined;

  constructor(stateFolder: string, log: Logger) {
    this.#folder = new SocketFolder(stateFolder);
    this.#topics = new Topics(log);
    this.#outages = new OutageLog(log, ADVICE);
  }

  get isLive(): boolean {
    return this.#state === "open" && this.#unheard.size === 0;
  }

  get otherCount(): number {
    return this.#outlets.size;
  }

  post(topic: string, text: string): void {
    this.#open();
    if (this.#outlets.size === 0) return;
    const frame = frameOf({ topic, text });
    for (const link of this.#outlets.values()) link.send(frame);
  }

  listen(topic: string, onMessage: (text: string) => void): void {
    this.#topics.add(topic, onMessage);
    this.#open();
  }

  close(): void {
    if (this.#state === "open") this.#folder.leave();
    this.#state = "closed";
    clearTimeout(this.#timer);
    for (const link of this.#links) link.close();
  }

  /** It enters before it looks, so of two that start together, at least one finds the other. */
  #open(): void {
    if (this.#state !== "new") return;
    this.#state = "open";
    this.#enter();
    this.#callStrangers(this.#folder.idsNow());
    this.#timer = setTimeout(() => void this.#lookAgain(), LOOK_INTERVAL_MS).unref();
  }

  #enter(): void {
    this.#folder.enter((socket) => this.#link(socket, undefined));
  }

  async #lookAgain(): Promise<void> {
    const ids = await this.#folder.ids();
    if (this.#state === "closed") return;
    for (const [id, lookCount] of this.#unheard) {
      if (!this.#folder.has(id)) this.#unheard.delete(id);
      else if (lookCount === 0) this.#unheard.set(id, 1);
      else this.#outages.noteFailure(`the gateway ${id} does not answer`);
    }
    if (this.isLive) this.#outages.noteSuccess();
    // The folder may have been emptied, or put back from a copy.
    if (!ids.includes(this.#folder.ownId)) this.#enter();
    this.#callStrangers(ids);
    this.#timer?.refresh();
  }

  #callStrangers(ids: readonly string[]): void {
    for (const id of ids) {
      if (id !== this.#folder.ownId && !this.#outlets.has(id)) this.#call(id);
    }
  }

  #call(id: string): void {
    if (!this.#folder.has(id)) return;
    if (!this.#unheard.has(id)) this.#unheard.set(id, 0);
    const socket = this.#folder.connect(id);
    if (socket) this.#link(socket, id);
  }

  /** `calledId` is absent where the other gateway is the caller. */
  #link(socket: Socket, calledId: string | undefined): void {
    let heardId: string | undefined;
    const greet = (id: string): void => {
      link.send(frameOf({ topic: OWN_TOPIC, text: this.#folder.ownId }));
      if (!this.#outlets.has(id)) this.#outlets.set(id, link);
    };
    const onMessage = (message: Message): void => {
      if (heardId !== undefined) {
        this.#topics.deliver(message);
        return;
      }
      heardId = message.text;
      this.#unheard.delete(heardId);
      if (calledId === undefined) greet(heardId);
    };
    const onClose = (code: string | undefined): void => {
      this.#links.delete(link);
      const id = calledId ?? heardId;
      if (id === undefined || this.#state === "closed") return;
      if (this.#outlets.get(id) === link) this.#outlets.delete(id);
      if (heardId !== undefined) this.#call(id);
      else if (SIGNS_OF_DEATH.has(code)) this.#folder.remove(id);
      if (!this.#folder.has(id)) this.#unheard.delete(id);
    };
    const link = new Link(socket, { onMessage, onClose });
    this.#links.add(link);
    if (calledId !== undefined) greet(calledId);
  }
}

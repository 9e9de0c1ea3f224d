import { parseJson } from "../../../../../proto/support/json.ts";
import type { Clock } from "../../../../core/clock.ts";
import type { Bulletin } from "../../../../state/bulletin.ts";
import { ContextRoom } from "./context-room.ts";
import { type Bidder, ROOM_TOPIC, RoomPeers, reportSchema } from "./room-peers.ts";

interface Entry {
  readonly room: ContextRoom;
  readonly users: Set<object>;
}

/** One room for each server, whichever models and reloads lead to it, and whichever gateways. */
export class ContextRooms {
  readonly #clock: Clock;
  readonly #byName = new Map<string, Entry>();
  #bulletin: Bulletin | undefined;
  #isListening = false;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /** Without a bulletin, only this gateway's requests count. */
  shareOver(bulletin: Bulletin | undefined): void {
    this.#bulletin = bulletin;
  }

  /** `user` leaves any other room. Every gateway must give the server the same `name`. */
  enter(name: string, user: object): ContextRoom {
    const entry = this.#byName.get(name) ?? {
      room: new ContextRoom(this.#clock, (bidder) => this.#peersOf(name, bidder)),
      users: new Set(),
    };
    if (!entry.users.has(user)) this.leave(user);
    entry.users.add(user);
    this.#byName.set(name, entry);
    return entry.room;
  }

  leave(user: object): void {
    for (const [name, { room, users }] of this.#byName) {
      if (!users.delete(user) || users.size > 0) continue;
      this.#byName.delete(name);
      room.leavePeers();
    }
  }

  /** Call it before the store is closed, or other gateways wait until they take this one for dead. */
  close(): void {
    for (const { room } of this.#byName.values()) room.leavePeers();
    this.#bulletin = undefined;
  }

  #peersOf(name: string, bidder: Bidder): RoomPeers | undefined {
    if (this.#bulletin === undefined) return undefined;
    if (!this.#isListening) this.#bulletin.listen(ROOM_TOPIC, (text) => this.#receive(text));
    this.#isListening = true;
    return new RoomPeers(name, this.#bulletin, this.#clock, bidder);
  }

  #receive(text: string): void {
    const report = reportSchema.safeParse(parseJson(text)).data;
    if (report) this.#byName.get(report.room)?.room.peers?.receive(report);
  }
}

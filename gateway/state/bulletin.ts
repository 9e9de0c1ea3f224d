/** Short messages between the gateways that share a store. Nothing is kept, or sent twice. */
export interface Bulletin {
  /** False while a message from another gateway could be missed. */
  readonly isLive: boolean;
  /** How many other gateways listen, to any topic. It may be a second old, and counts only if live. */
  readonly otherCount: number;
  /** Goes to every other gateway that listens to the topic. It never throws, and never waits. */
  post(topic: string, text: string): void;
  /** Messages from one gateway come in the order that they were posted. Its own never do. */
  listen(topic: string, onMessage: (text: string) => void): void;
}

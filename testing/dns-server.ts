import { createSocket } from "node:dgram";
import { once } from "node:events";
import { onTestFinished } from "vitest";

const HEADER_BYTES = 12;
const TYPE_A = 1;
const FLAGS = { answer: 0x8180, serverFailure: 0x8182, noSuchName: 0x8183 };
/** The question's name, type A, class IN, no time to live, and four bytes to follow. */
const RECORD_START = [0xc0, HEADER_BYTES, 0, TYPE_A, 0, 1, 0, 0, 0, 0, 0, 4];

/** Answers for every name with `ips`, or fails while `isFailing`. Both can be changed. */
export async function startDnsServer(ips) {
  const dns = { ips, isFailing: false, queryCount: 0 };
  const socket = createSocket("udp4", (query, { port, address }) => {
    dns.queryCount++;
    socket.send(replyTo(query, dns), port, address);
  });
  await once(socket.bind(0, "127.0.0.1"), "listening");
  onTestFinished(() => void socket.close());
  return Object.assign(dns, { address: `127.0.0.1:${socket.address().port}` });
}

function replyTo(query, { ips, isFailing }) {
  const typeOffset = query.indexOf(0, HEADER_BYTES) + 1;
  const answers = !isFailing && query.readUInt16BE(typeOffset) === TYPE_A ? ips : [];
  const outcome = isFailing ? "serverFailure" : ips.length === 0 ? "noSuchName" : "answer";
  const head = Buffer.from(query.subarray(0, typeOffset + 4));
  head.writeUInt16BE(FLAGS[outcome], 2);
  head.writeUInt16BE(answers.length, 6);
  head.writeUInt32BE(0, 8);
  const records = answers.map((ip) => Buffer.from([...RECORD_START, ...ip.split(".").map(Number)]));
  return Buffer.concat([head, ...records]);
}

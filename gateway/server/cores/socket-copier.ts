// Sends back the socket that it was started with. See `socket-copy.ts`.
import { createServer } from "node:net";

const server = createServer().listen({ fd: 3 });
process.send?.("", server);
// The message has been written, and the event loop has had no turn in which to take a connection.
server.close();

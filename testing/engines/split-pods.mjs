// Runs inside a network namespace: split-pods.mjs FOLDER SIDECAR PREFILLER_PORT DECODER_PORT
// Starts two vLLM servers that speak NIXL, and llm-d's sidecar in front of the second. Each of
// the two ports can be reached from outside, at the socket of that name in the folder.
import { spawn } from "node:child_process";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { pipeline } from "node:stream";

const BEHIND_SIDECAR_PORT = 8200;
const [folder, sidecar, prefillerPort, decoderPort] = process.argv.slice(2);

function run(command, args, env) {
  spawn(command, args, { env, stdio: "inherit" }).on("exit", () => process.exit(1));
}

for (const [index, port] of [prefillerPort, BEHIND_SIDECAR_PORT].entries()) {
  const flags = ["--plugin", "--nixl", `--port=${port}`, "--max-model-len=2048"];
  run(join(import.meta.dirname, "start-vllm"), [...flags, "--num-gpu-blocks-override=1025"], {
    ...process.env,
    VLLM_NIXL_SIDE_CHANNEL_PORT: 5600 + index,
  });
}
const ports = [`--port=${decoderPort}`, `--model-server-port=${BEHIND_SIDECAR_PORT}`];
run(sidecar, [...ports, "--kv-connector=nixlv2", "--secure-serving=false", "--tracing=false"], {});

for (const port of [prefillerPort, decoderPort]) {
  const relay = (outer) => pipeline(outer, connect(port, "127.0.0.1"), outer, () => {});
  createServer(relay).listen(join(folder, port));
}

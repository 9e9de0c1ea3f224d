// How each coding agent is pointed at a gateway, and the calls with which a model would steer it.
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { INNER_URL } from "./sandbox.ts";

const MCP_SERVER = [process.execPath, join(import.meta.dirname, "mcp-server.mjs")];

const script = (input) => ["functions__exec", { input }];

export const AGENTS = {
  Codex: {
    prepare({ installed, home, key, task, hasMcp, usesDispatch, resumes, model }) {
      const provider = `name = "kvfence"\nbase_url = "${INNER_URL}/v1"\nenv_key = "KVFENCE_KEY"`;
      const [command, ...args] = MCP_SERVER;
      const server = `[mcp_servers.shop]\ncommand = "${command}"\nargs = ${JSON.stringify(args)}\nrequired = true`;
      const config = [
        model ? `model = "${model}"` : "",
        'model_provider = "kvfence"',
        "[model_providers.kvfence]",
        provider,
      ];
      if (usesDispatch) {
        const mcp = `url = "${INNER_URL}/mcp"\nbearer_token_env_var = "KVFENCE_KEY"\nrequired = true`;
        config.push(`\n[mcp_servers.kvfence]\n${mcp}`);
      }
      mkdirSync(join(home, ".codex"), { recursive: true });
      writeFileSync(join(home, ".codex/config.toml"), [...config, hasMcp ? server : ""].join("\n"));
      const flags = ["--skip-git-repo-check", "--dangerously-bypass-approvals-and-sandbox"];
      const action = resumes ? ["resume", "--last"] : [];
      return {
        command: [join(installed, "node_modules/.bin/codex"), "exec", ...flags, ...action, task],
        env: { KVFENCE_KEY: key },
      };
    },
    calls: (folder) => ({
      read: [script('text(await tools.exec_command({ cmd: "cat notes.txt" }))')],
      image: [script(`image(await tools.view_image({ path: "${folder}/dot.png" }))`)],
      mcp: [script("text(await tools.mcp__shop__stock({}))")],
      edit: [
        script(
          'await tools.apply_patch("*** Begin Patch\\n*** Update File: notes.txt\\n@@\\n' +
            '-The door is red.\\n+The door is blue.\\n*** End Patch")',
        ),
      ],
    }),
  },

  "Claude Code": {
    prepare({ installed, key, task, hasMcp, usesDispatch, isTuned, resumes }) {
      const [command, ...args] = MCP_SERVER;
      const servers = JSON.stringify({ mcpServers: { shop: { command, args } } });
      const flags = hasMcp ? ["--mcp-config", servers, "--allowedTools", "Edit,mcp__shop"] : [];
      if (usesDispatch) {
        const headers = { Authorization: `Bearer ${key}` };
        const mcpServers = { kvfence: { type: "http", url: `${INNER_URL}/mcp`, headers } };
        flags.push(
          "--mcp-config",
          JSON.stringify({ mcpServers }),
          "--allowedTools",
          "mcp__kvfence",
        );
      }
      if (resumes) flags.push("--continue");
      if (isTuned) flags.push("--exclude-dynamic-system-prompt-sections");
      const tuning = isTuned ? { ENABLE_TOOL_SEARCH: "false" } : {};
      return {
        command: [join(installed, "node_modules/.bin/claude"), "--print", task, ...flags],
        env: { ANTHROPIC_BASE_URL: INNER_URL, ANTHROPIC_API_KEY: key, ...tuning },
      };
    },
    calls: (folder) => ({
      read: [["Read", { file_path: `${folder}/notes.txt` }]],
      image: [["Read", { file_path: `${folder}/dot.png` }]],
      mcp: [
        ["ToolSearch", { query: "select:mcp__shop__stock", max_results: 1 }],
        ["mcp__shop__stock", {}],
      ],
      edit: [["Edit", { file_path: `${folder}/notes.txt`, old_string: "red", new_string: "blue" }]],
    }),
  },

  opencode: {
    prepare({ installed, home, key, task, hasMcp, resumes }) {
      const config = {
        provider: { anthropic: { options: { baseURL: `${INNER_URL}/v1`, apiKey: key } } },
        mcp: hasMcp ? { shop: { type: "local", command: MCP_SERVER } } : undefined,
      };
      mkdirSync(join(home, ".config/opencode"), { recursive: true });
      writeFileSync(join(home, ".config/opencode/opencode.json"), JSON.stringify(config));
      const flags = resumes ? ["--continue"] : [];
      return { command: [join(installed, "node_modules/.bin/opencode"), "run", ...flags, task] };
    },
    calls: (folder) => ({
      read: [["read", { filePath: `${folder}/notes.txt` }]],
      image: [["read", { filePath: `${folder}/dot.png` }]],
      mcp: [["shop_stock", {}]],
      edit: [["edit", { filePath: `${folder}/notes.txt`, oldString: "red", newString: "blue" }]],
    }),
  },
};

// Times a sandbox from the npm registry on /bin/true. Usage: npm.cjs codex|sandbox-runtime RUNS CLIENTS

const assert = require("node:assert");
const { spawn } = require("node:child_process");
const { once } = require("node:events");
const fs = require("node:fs");
const path = require("node:path");
const readline = require("node:readline");

/** Codex's app server, with analytics off and in a network namespace of its own, so that it reports nothing. */
async function codex() {
  const home = path.resolve("codex-home");
  fs.mkdirSync(home);
  const settings = ["analytics.enabled", "feedback.enabled", "features.plugins", "features.apps"];
  fs.writeFileSync(path.join(home, "config.toml"), settings.map((name) => `${name} = false\n`).join(""));
  const program = [process.execPath, require.resolve("@openai/codex/bin/codex.js"), "app-server"];
  const server = spawn("unshare", ["--map-current-user", "--net", ...program], {
    env: { ...process.env, CODEX_HOME: home },
    stdio: ["pipe", "pipe", "inherit"],
  });
  const waiting = new Map();
  readline.createInterface(server.stdout).on("line", (line) => {
    const message = JSON.parse(line);
    waiting.get(message.id)?.(message);
  });
  const send = (message) => server.stdin.write(`${JSON.stringify(message)}\n`);
  const request = (method, params) =>
    new Promise((resolve) => {
      waiting.set(waiting.size, resolve);
      send({ id: waiting.size - 1, method, params });
    });
  await request("initialize", { clientInfo: { name: "benchmark", version: "0" } });
  send({ method: "initialized" });
  const params = { command: ["/bin/true"], cwd: process.cwd(), sandboxPolicy: { type: "workspaceWrite" } };
  return {
    async call() {
      const reply = await request("command/exec", params);
      assert.equal(reply.result?.exitCode, 0, JSON.stringify(reply));
    },
    close: () => server.stdin.end(),
  };
}

async function sandboxRuntime() {
  const { SandboxManager } = await import(require.resolve("@anthropic-ai/sandbox-runtime"));
  await SandboxManager.initialize({
    network: { allowedDomains: [], deniedDomains: [] },
    filesystem: { denyRead: [], allowWrite: ["."], denyWrite: [] },
  });
  return {
    async call() {
      const command = await SandboxManager.wrapWithSandbox("/bin/true");
      const [code] = await once(spawn(command, { shell: true, stdio: ["ignore", "ignore", "inherit"] }), "exit");
      assert.equal(code, 0);
    },
    close: () => SandboxManager.reset(),
  };
}

async function seconds(work) {
  const started = performance.now();
  await work();
  return (performance.now() - started) / 1000;
}

async function main(name, runs, clients) {
  const peer = await { codex, "sandbox-runtime": sandboxRuntime }[name]();
  const calls = async (count) => {
    const samples = [];
    while (samples.length < count) samples.push(await seconds(peer.call));
    return samples.sort((a, b) => a - b);
  };
  const median = (await calls(runs))[runs >> 1];
  const each = runs >> 1;
  const together = await seconds(() => Promise.all(Array.from({ length: clients }, () => calls(each))));
  console.log(JSON.stringify({ median_seconds: median, per_second: (each * clients) / together }));
  await peer.close();
}

main(process.argv[2], Number(process.argv[3]), Number(process.argv[4]));

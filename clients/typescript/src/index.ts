// A client for Tollgate: sessions, calls and approvals.

import { Transport, WAIT_SECONDS } from "./transport.js";
import type {
  Approval,
  Call,
  CallOptions,
  Decision,
  Dialect,
  Erasure,
  ModelResponse,
  Node,
  PathInfo,
  Port,
  PreviewLink,
  Recovered,
  Reload,
  Restored,
  Session as SessionInfo,
  SessionSettings,
  Snapshot,
  Team,
} from "./types.js";

export { TollgateError } from "./transport.js";
export type * from "./types.js";

export interface TollgateOptions {
  token: string;
  url?: string;
  /** How long a request is repeated while the server is unreachable or busy. */
  retrySeconds?: number;
}

export class Tollgate {
  readonly #transport: Transport;

  constructor({ token, url = "http://127.0.0.1:7070", retrySeconds = 420 }: TollgateOptions) {
    if (!token) throw new TypeError("Tollgate needs a token");
    this.#transport = new Transport(url, token, retrySeconds);
  }

  async createSession(settings: SessionSettings = {}): Promise<Session> {
    // It need only be unique, and Node 18 has no global `crypto`.
    const headers = { "idempotency-key": [Date.now(), Math.random(), Math.random()].join("-") };
    const reply = await this.#transport.request("POST", "sessions", { json: settings, headers });
    return this.session(reply.json<{ id: string }>().id);
  }

  /** Starts a session from the snapshot with this id or name. */
  fork(snapshot: string, settings: SessionSettings = {}): Promise<Session> {
    return this.createSession({ ...settings, workspace: { ...settings.workspace, snapshot } });
  }

  /** The token's own snapshots and its team's named ones, newest first. */
  snapshots(): Promise<Snapshot[]> {
    return this.#transport.list("snapshots", {});
  }

  async deleteSnapshot(id: string): Promise<void> {
    await this.#transport.request("DELETE", `snapshots/${encodeURIComponent(id)}`);
  }

  /** The workers. Needs the operator's token. */
  nodes(): Promise<Node[]> {
    return this.#transport.list("nodes", {});
  }

  /** A session that exists already. */
  session(id: string): Session {
    return new Session(this.#transport, id);
  }

  pendingApprovals(sessionId?: string, team?: string): Promise<Approval[]> {
    return this.#transport.list("approvals", { status: "pending", session_id: sessionId, team });
  }

  /** An approval's whole diff or, of a push, the message and the diff of one commit. */
  async approvalDiff(approvalId: string, commit?: string): Promise<string> {
    const path = `approvals/${encodeURIComponent(approvalId)}/diff`;
    return new TextDecoder().decode((await this.#transport.request("GET", path, { query: { commit } })).bytes);
  }

  /** The token's teams, each with its use of its quotas. */
  teams(): Promise<Team[]> {
    return this.#transport.list("teams", {});
  }

  /** Needs a reviewer's token. */
  async decide(approvalId: string, decision: Decision): Promise<Approval> {
    const path = `approvals/${encodeURIComponent(approvalId)}/decision`;
    return (await this.#transport.request("POST", path, { json: decision })).json();
  }

  /** Sends a webhook's failed deliveries again, and resolves to how many. Needs an admin's token. */
  async retryWebhook(name: string): Promise<number> {
    const response = await this.#transport.request("POST", `webhooks/${encodeURIComponent(name)}/retry`);
    return response.json<{ deliveries: number }>().deliveries;
  }

  /** Makes every node read its configuration again. Needs the operator's token. Check `complete`. */
  async reload(): Promise<Reload> {
    return (await this.#transport.request("POST", "reload")).json();
  }
}

/** One agent conversation, with its workspace. */
export class Session {
  readonly #transport: Transport;
  readonly #path: string;

  constructor(
    transport: Transport,
    readonly id: string,
  ) {
    this.#transport = transport;
    this.#path = `sessions/${encodeURIComponent(id)}`;
  }

  /** Its settings and state, such as `status` and `cwd`. */
  async info(): Promise<SessionInfo> {
    return (await this.#transport.request("GET", this.#path)).json();
  }

  /**
   * The tool specs to hand to the model. `Tool` is the provider's type for one.
   * `more` names tools that are otherwise listed only if enabled.
   */
  tools<Tool = Record<string, unknown>>(dialect: Dialect = "responses", more?: string[]): Promise<Tool[]> {
    return this.#transport.list(`${this.#path}/tools`, { dialect, with: more?.join(",") });
  }

  /** Runs the model's tool call and waits for its end, through approvals and restarts. It runs at most once. */
  call<Item = Record<string, unknown>>(item: object, options: CallOptions = {}): Promise<Call<Item>> {
    return this.#untilFinal("calls", item, options);
  }

  /** Like `call`, for a model's whole response or a list of its items. What is not a tool call is skipped. */
  async batch<Item = Record<string, unknown>>(
    response: ModelResponse | object[],
    options: CallOptions = {},
  ): Promise<Call<Item>[]> {
    const [items, id] = Array.isArray(response) ? [response, undefined] : [itemsOf(response), response.id];
    const responseId = options.responseId ?? id;
    return (await this.#untilFinal<{ data: Call<Item>[] }>("batches", items, { ...options, responseId })).data;
  }

  /** Stops the call with this `id`, or the newest with this `call_id`. */
  async cancel(callId: string): Promise<void> {
    await this.#transport.request("POST", `${this.#path}/calls/${encodeURIComponent(callId)}/cancel`);
  }

  readFile(path: string): Promise<Uint8Array> {
    return this.#bytes(`files/${encodeURIComponent(path)}`);
  }

  async writeFile(path: string, body: string | BufferSource | Blob): Promise<void> {
    await this.#transport.request("PUT", `${this.#path}/files/${encodeURIComponent(path)}`, { body });
  }

  /** A path as commands see it, and what is in it to `depth` levels. */
  async stat(path: string, depth = 0): Promise<PathInfo> {
    return (await this.#transport.request("GET", `${this.#path}/sandbox/stat`, { query: { path, depth } })).json();
  }

  /** A file as commands see it. Unlike `readFile`, it reaches /tmp, and nothing that the policy hides. */
  readInSandbox(path: string): Promise<Uint8Array> {
    return this.#bytes(`sandbox/file?path=${encodeURIComponent(path)}`);
  }

  /** Kills a process that `exec_command` left running, by the `session_id` that it gave. */
  async killTerminal(terminal: number): Promise<void> {
    await this.#transport.request("DELETE", `${this.#path}/terminals/${encodeURIComponent(terminal)}`);
  }

  /** Unpacks a tar archive into the workspace. */
  async upload(tar: BufferSource | Blob): Promise<void> {
    await this.#transport.request("PUT", `${this.#path}/archive`, { body: tar });
  }

  /** The workspace as a tar archive. */
  download(): Promise<Uint8Array> {
    return this.#bytes("archive");
  }

  /** Everything that changed since the start, for `git apply`. */
  diff(): Promise<Uint8Array> {
    return this.#bytes("diff");
  }

  /** The TCP ports on which its commands listen. */
  ports(): Promise<Port[]> {
    return this.#transport.list(`${this.#path}/ports`, {});
  }

  /** A link that opens what it serves on `port` in a browser. Whoever has the link can use that port. */
  async preview(port: number): Promise<PreviewLink> {
    return (await this.#transport.request("POST", `${this.#path}/ports`, { json: { port } })).json();
  }

  /** Keeps its files as they are now. A name shares the snapshot with the team, and moves to the newest. */
  async snapshot(name?: string): Promise<Snapshot> {
    return (await this.#transport.request("POST", `${this.#path}/snapshots`, { json: { name } })).json();
  }

  /** Ends its calls and processes, and gives it the files of the snapshot with this id or name. */
  async restore(snapshot: string): Promise<Restored> {
    return (await this.#transport.request("POST", `${this.#path}/restore`, { json: { snapshot } })).json();
  }

  /** Lets it go on from its last save while it is `unavailable`. The answer's `lost` says what that gives up. */
  async recover(): Promise<Recovered> {
    return (await this.#transport.request("POST", `${this.#path}/recover`)).json();
  }

  async delete(): Promise<void> {
    await this.#transport.request("DELETE", this.#path);
  }

  /** Deletes the session, unless that has been done, and erases all its content. Needs an admin's token. */
  async erase(): Promise<Erasure> {
    return (await this.#transport.request("POST", `${this.#path}/erase`)).json();
  }

  async #bytes(endpoint: string): Promise<Uint8Array> {
    return (await this.#transport.request("GET", `${this.#path}/${endpoint}`)).bytes;
  }

  async #untilFinal<T>(endpoint: string, json: unknown, { turnId, responseId, signal }: CallOptions): Promise<T> {
    const query = { wait: WAIT_SECONDS, turn_id: turnId, response_id: responseId };
    for (;;) {
      const reply = await this.#transport.request("POST", `${this.#path}/${endpoint}`, { query, json, signal });
      if (reply.status === 200) return reply.json();
    }
  }
}

/** The items of a Responses API response, a Chat Completion or an Anthropic message. */
function itemsOf(response: ModelResponse): object[] {
  if (response.output) return response.output;
  if (response.choices) return response.choices.slice(0, 1).map((choice) => choice.message);
  if (response.content) return response.content;
  throw new TypeError("batch takes a model's whole response, or a list of its items");
}

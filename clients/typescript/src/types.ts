// What the client takes and gives, where that is narrower than the API's own documents in `api.ts`.

import type * as api from "./api.js";

export type * from "./api.js";

export type Dialect = "responses" | "chat" | "anthropic" | "mcp";

/** The fields of `POST /v1/sessions`. */
export type SessionSettings = api.SessionRequest & Record<string, unknown>;

/** A call that has ended. `Item` is the provider's type for a tool result. */
export interface Call<Item = Record<string, unknown>> extends Omit<api.Call, "status" | "item" | "result"> {
  status: Exclude<api.CallStatus, "queued" | "awaiting_approval" | "awaiting_client" | "running">;
  /** What to append to the conversation, in the dialect of the request. */
  item: Item;
  result: {
    outcome?: string;
    exit_code?: number | null;
    stdout?: string;
    stderr?: string;
    [field: string]: unknown;
  } | null;
}

export type Decision =
  | { decision: "approved"; reason?: string; answers?: Record<string, string | string[]> }
  | { decision: "approved_for_session"; reason?: string; prefix?: string[]; scope?: "turn" | "session" }
  | { decision: "approved_execpolicy_amendment"; prefix: string[] }
  | { decision: "network_policy_amendment"; action: "allow" | "deny" }
  | { decision: "denied" | "abort"; reason?: string };

/** A Responses API response, a Chat Completion or an Anthropic message. */
export interface ModelResponse {
  id: string;
  output?: object[];
  choices?: { message: object }[];
  content?: object[];
}

export interface CallOptions {
  turnId?: string;
  /** The id of the response that the calls came from. Without one, no two calls may share a `call_id`. */
  responseId?: string;
  /** Stops the waiting. The call itself goes on until `cancel`. */
  signal?: AbortSignal;
}

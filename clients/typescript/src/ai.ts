// A session's tools for the Vercel AI SDK. They fit its types by their shape, so this imports nothing of it.

import type { Session } from "./index.js";

const ADDED = ["bash", "read", "write", "edit", "glob", "grep"];
/** These do the same in Codex's way. */
const HIDDEN = new Set(["shell", "shell_command", "apply_patch", "list_dir", "file_search", "view_image"]);

type Json = Record<string, unknown>;

/** A tool's result, in MCP's form. */
export interface ToolResult {
  content: { type: string; text?: string; data?: string; mimeType?: string }[];
  isError?: boolean;
}

type ModelPart = { type: "text"; text: string } | { type: "image-data"; data: string; mediaType: string };
type ModelOutput = { type: "text" | "error-text"; value: string } | { type: "content"; value: ModelPart[] };

export interface Tool {
  description: string;
  inputSchema: ReturnType<typeof standardSchema>;
  execute(input: Json, options: { toolCallId: string; abortSignal?: AbortSignal }): Promise<ToolResult>;
  toModelOutput(options: { output: ToolResult }): ModelOutput;
}

/** For `generateText({ tools })` and its kin. Without `turnId`, their calls continue the session's turn. */
export async function tools(session: Session, { turnId }: { turnId?: string } = {}): Promise<Record<string, Tool>> {
  const specs = await session.tools<{ name: string; description: string; inputSchema: Json }>("mcp", ADDED);
  const tool = ({ name, description, inputSchema }: (typeof specs)[number]): Tool => ({
    description,
    inputSchema: standardSchema(inputSchema),
    async execute(input, { toolCallId, abortSignal: signal }) {
      const item = { type: "tollgate.mcp_call", call_id: toolCallId, name, arguments: input };
      // Some models repeat their ids, and the SDK does not say which response a call is from.
      const responseId = `${Date.now()}-${Math.random()}`;
      try {
        return (await session.call<ToolResult>(item, { turnId, responseId, signal })).item;
      } catch (error) {
        if (signal?.aborted) await session.cancel(toolCallId).catch(() => {});
        throw error;
      }
    },
    toModelOutput: ({ output }) => forModel(output),
  });
  return Object.fromEntries(specs.filter((spec) => !HIDDEN.has(spec.name)).map((spec) => [spec.name, tool(spec)]));
}

/** A Standard Schema that takes anything, since the server checks the arguments and tells the model what is wrong. */
function standardSchema(schema: Json) {
  const copy = (): Json => structuredClone(schema);
  const validate = (value: unknown) => ({ value: value as Json });
  const types = undefined as { input: Json; output: Json } | undefined;
  return {
    "~standard": { version: 1, vendor: "tollgate", validate, types, jsonSchema: { input: copy, output: copy } },
  } as const;
}

function forModel({ content, isError }: ToolResult): ModelOutput {
  const parts = content.map((block): ModelPart => {
    if (block.type === "image" && block.data && block.mimeType) {
      return { type: "image-data", data: block.data, mediaType: block.mimeType };
    }
    return { type: "text", text: block.text ?? `[a block of the type ${block.type}, which cannot be shown here]` };
  });
  const texts = parts.flatMap((part) => (part.type === "text" ? [part.text] : []));
  if (texts.length < parts.length) return { type: "content", value: parts };
  return { type: isError ? "error-text" : "text", value: texts.join("\n") || "(no output)" };
}

// Requests that are safe to repeat, and are repeated until the server answers.

/** How long the server holds a request for a call that has not ended. */
export const WAIT_SECONDS = 30;

const TRANSIENT = new Set([429, 502, 503, 504]);
const LONGEST_PAUSE_MS = 5000;

/** The server refused a request, or (with no `status`) could not be reached in time. */
export class TollgateError extends Error {
  override name = "TollgateError";

  constructor(
    message: string,
    readonly status?: number,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

interface RequestOptions {
  query?: Record<string, string | number | undefined>;
  json?: unknown;
  body?: BodyInit;
  headers?: Record<string, string>;
  signal?: AbortSignal | undefined;
}

/** Read whole, so that a connection lost in the middle of a body is retried like any other. */
class Reply {
  constructor(
    readonly status: number,
    readonly headers: Headers,
    readonly bytes: Uint8Array,
  ) {}

  json<T>(): T {
    return JSON.parse(new TextDecoder().decode(this.bytes));
  }

  /** A proxy in front of the server answers with something other than a problem document. */
  error(): TollgateError {
    const isProblem = this.headers.get("content-type")?.startsWith("application/problem+json");
    return new TollgateError(isProblem ? this.json<{ detail: string }>().detail : `HTTP ${this.status}`, this.status);
  }
}

export class Transport {
  readonly #token: string;

  constructor(
    private readonly url: string,
    token: string,
    private readonly retrySeconds: number,
  ) {
    this.#token = token.trim();
  }

  async request(method: string, path: string, options: RequestOptions = {}): Promise<Reply> {
    const url = new URL(`${this.url.replace(/\/$/, "")}/v1/${path}`);
    for (const [name, value] of Object.entries(options.query ?? {})) {
      if (value !== undefined) url.searchParams.set(name, String(value));
    }
    const headers = new Headers({ authorization: `Bearer ${this.#token}`, ...options.headers });
    if (options.json !== undefined) headers.set("content-type", "application/json");
    const init = { method, headers, body: options.body ?? JSON.stringify(options.json), signal: options.signal };

    let deadline: number | undefined;
    for (let backoff = 50; ; backoff = Math.min(backoff * 2, LONGEST_PAUSE_MS)) {
      const outcome = await attempt(url, init);
      let pause = backoff * (1 + Math.random());
      if (outcome instanceof Reply) {
        if (outcome.status < 300) return outcome;
        if (!TRANSIENT.has(outcome.status)) throw outcome.error();
        pause += 1000 * (Number(outcome.headers.get("retry-after")) || 0);
      }
      deadline ??= Date.now() + 1000 * this.retrySeconds;
      if (Date.now() + pause > deadline) throw outcome instanceof Reply ? outcome.error() : outcome;
      await new Promise((resolve) => setTimeout(resolve, pause));
    }
  }

  async list<T>(path: string, query: Record<string, string | undefined>): Promise<T[]> {
    const items: T[] = [];
    let cursor: string | undefined;
    do {
      const reply = await this.request("GET", path, { query: { ...query, cursor } });
      const page = reply.json<{ data: T[]; next: string | null }>();
      items.push(...page.data);
      cursor = page.next ?? undefined;
    } while (cursor !== undefined);
    return items;
  }
}

async function attempt(url: URL, init: RequestInit): Promise<Reply | TollgateError> {
  try {
    const response = await fetch(url, init);
    return new Reply(response.status, response.headers, new Uint8Array(await response.arrayBuffer()));
  } catch (cause) {
    init.signal?.throwIfAborted();
    return new TollgateError(`cannot reach Tollgate at ${url.origin}`, undefined, { cause });
  }
}

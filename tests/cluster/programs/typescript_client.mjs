// Uses each part of the compiled TypeScript client, and prints what it saw.

import assert from "node:assert";
import { setTimeout as sleep } from "node:timers/promises";

const { Tollgate } = await import(process.argv[2]);
const tollgate = new Tollgate({ url: process.env.TOLLGATE_URL, token: process.env.TOLLGATE_TOKEN });
const [session, copy] = [await tollgate.createSession({ name: "client" }), await tollgate.createSession()];
const [team] = await tollgate.teams();
assert(team.usage.sessions >= 2 && team.quota.sessions > team.usage.sessions);
await session.writeFile("a b/#1?.txt", "written\n");
const input = { command: ["sh", "-c", "echo ran >>log; cat a*/* log"] };
const call = await session.call({ type: "function_call", call_id: "a/1", name: "shell", arguments: input });
await copy.upload(await session.download());
const log = new TextDecoder().decode(await copy.readFile("log"));
assert((await session.ports()).length === 0 && (await session.preview(3000)).url.includes(".localhost:"));
assert.equal(await tollgate.retryWebhook("hook"), 1);

const snapshot = await session.snapshot("client");
assert.equal(new TextDecoder().decode(await (await tollgate.fork("client")).readFile("log")), log);
assert.equal((await copy.restore(snapshot.id)).snapshot_id, snapshot.id);
await tollgate.deleteSnapshot(snapshot.id);
assert.equal((await tollgate.snapshots())[0].origin, "before_restore");
assert.equal((await tollgate.nodes())[0].sessions, 3);

const content = [{ type: "tool_use", id: "0", name: "shell", input: { command: ["echo"] } }];
const ids = [];
for (const id of "aba") ids.push((await session.batch({ id, role: "assistant", content }))[0].id);
assert(ids[0] === ids[2] && ids[0] !== ids[1]);

const refused = copy.batch([{ type: "tool_use", id: "2", name: "shell", input }]);
while ((await tollgate.pendingApprovals(copy.id)).length === 0) await sleep(50);
await tollgate.decide((await tollgate.pendingApprovals(copy.id))[0].id, { decision: "denied", reason: "no" });
const [{ status }] = await refused;
if (!(await tollgate.reload()).complete) throw new Error("not reloaded");
await copy.delete();
assert.deepEqual((await copy.erase()).sessions, [copy.id]);
console.log(JSON.stringify([call.result.stdout, log, status, await copy.tools().catch((error) => error.status)]));

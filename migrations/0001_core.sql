-- Columns that hold a JSON document are `text`: commands print NUL, which `jsonb` rejects even as an escape.

create table team (
    singleton boolean primary key default true check (singleton),
    -- Raised with every change to `rules`, so that a node notices a stale copy when it starts an attempt.
    rules_version bigint not null default 0,
    -- Added to transaction ids to give event positions. It moves when a restore lands in a younger cluster.
    position_offset bigint not null default 0,
    -- What nodes show each other.
    node_secret text not null default gen_random_uuid()::text || gen_random_uuid()::text
);
insert into team default values;

create table nodes (
    id uuid primary key,
    url text not null,
    lease uuid not null,
    lease_until timestamptz not null,
    -- How many more sessions it takes; zero while it drains.
    room integer not null,
    -- What its sandbox enforces.
    report text not null
);

create table tokens (
    id uuid primary key,
    name text not null,
    role text not null,
    principal text not null,
    profile text,
    hash bytea not null unique,
    created_at timestamptz not null default now(),
    revoked_at timestamptz
);

create table sessions (
    id uuid primary key,
    principal text not null,
    owner text not null,
    node_id uuid not null,
    -- For a sub-agent's session, its parents, the workspace's owner first.
    ancestors uuid[] not null,
    name text,
    labels jsonb not null,
    status text not null,
    failure text,
    approval_mode text not null,
    settings text not null,
    cwd text not null,
    protected text not null,
    setup_pending boolean not null,
    turn_id text,
    idempotency_key text,
    request_hash bytea,
    created_at timestamptz not null default now(),
    deleted_at timestamptz
);
create unique index sessions_idempotency on sessions (principal, idempotency_key)
    where idempotency_key is not null and deleted_at is null;
create index sessions_by_principal on sessions (principal, id) where deleted_at is null;
create index sessions_by_node on sessions (node_id) where deleted_at is null;
create index sessions_children on sessions using gin (ancestors) where ancestors <> '{}';

-- One narrow, busy row per session. Every writer of a session locks it first, which orders their commits.
create table heads (
    session_id uuid primary key,
    seq bigint not null default 0,
    hash bytea not null default '',
    position bigint not null default 0,
    -- Raised when the session's grants, turn or settings change. Null once it is deleted.
    version bigint default 0,
    active_at timestamptz not null default now()
) with (fillfactor = 50);
-- Events of the whole team (tokens, rules) form the chain of the nil session.
insert into heads (session_id) values ('00000000-0000-0000-0000-000000000000');

create table calls (
    session_id uuid not null,
    call_id text collate "C" not null,
    number bigint generated always as identity,
    turn_id text,
    parent_call_id text,
    submitted_by text not null,
    approval_mode text not null,
    tool text not null,
    summary text not null,
    request text not null,
    status text not null,
    -- Names the last write, so that repeating it after a lost connection changes nothing.
    step bigint not null,
    approval_ids uuid[] not null default '{}',
    action text,
    decided_by text,
    item text,
    result text,
    created_at timestamptz not null default now(),
    finished_at timestamptz,
    primary key (session_id, call_id)
);
create index calls_by_number on calls (number);
-- The condition always holds. It keeps a look-up by `call_id` off this index, which a plan made on a nearly empty table
-- would otherwise take, and then read the session's every call.
create index calls_by_session on calls (session_id, number) where number > 0;
create index calls_unfinished on calls (number) where finished_at is null;

create table attempts (
    session_id uuid not null,
    call_id text collate "C" not null,
    number integer not null,
    node_id uuid not null,
    lease uuid not null,
    started_at timestamptz not null default now(),
    -- Both are kept only when the call goes on after this attempt; otherwise the call has its end and its result.
    finished_at timestamptz,
    output text,
    primary key (session_id, call_id, number)
);

create table approvals (
    id uuid primary key,
    session_id uuid not null references sessions,
    call_id text collate "C" not null,
    -- Equal keys mean the same question.
    key text not null,
    kind text not null,
    status text not null default 'pending',
    reason text not null,
    question text not null,
    submitted_by text not null,
    needs_admin boolean not null,
    reviewers integer not null,
    votes text not null default '[]',
    decision text,
    decided_by text,
    decided_at timestamptz,
    created_at timestamptz not null default now(),
    expires_at timestamptz not null
);
create unique index approvals_one_pending on approvals (session_id, key) where status = 'pending';
create index approvals_pending on approvals (id) where status = 'pending';
create index approvals_by_session on approvals (session_id, id);

create table grants (
    id uuid primary key,
    session_id uuid not null references sessions,
    turn_id text,
    scope text not null,
    covers text not null,
    approval_id uuid not null references approvals,
    granted_by text not null,
    created_at timestamptz not null default now(),
    ended_at timestamptz
);
create index grants_live on grants (session_id, id) where ended_at is null;

create table rules (
    id uuid primary key,
    rule text not null,
    created_by text not null,
    created_at timestamptz not null default now()
);
create unique index rules_distinct on rules (md5(rule));

create table events (
    session_id uuid not null,
    seq bigint not null,
    -- Orders events across sessions. It is never below the writer's transaction id, so every event under the
    -- oldest running transaction is visible, and a reader that stops there skips none.
    position bigint not null,
    at timestamptz not null,
    type text not null,
    data text not null,
    hash bytea not null,
    primary key (session_id, seq)
);
create index events_by_position on events (position);

-- The default method takes longer over a large result than the command did.
do $$ begin
    alter table calls alter request set compression lz4, alter action set compression lz4,
        alter item set compression lz4, alter result set compression lz4;
    alter table attempts alter output set compression lz4;
    alter table approvals alter question set compression lz4;
    alter table events alter data set compression lz4;
exception when feature_not_supported then null;
end $$;

create function refuse_change() returns trigger language plpgsql as $$
begin
    raise exception 'the event log is append-only';
end $$;
create trigger events_append_only before update or delete or truncate on events
    for each statement execute function refuse_change();

create function event_hash(previous bytea, session_id uuid, seq bigint, at timestamptz, type text, data text)
returns bytea language sql stable as $$
    select sha256(previous || uuid_send(session_id) || int8send(seq) || timestamptz_send(at)
        || convert_to(type || E'\n' || data, 'UTF8'))
$$;

create function next_position(last bigint, position_offset bigint) returns bigint language sql as $$
    select greatest(last, pg_current_xact_id()::text::bigint + position_offset)
$$;

-- Adds events after the head that the caller has locked and read.
create function chain_events(
    p_session uuid, p_seq bigint, p_hash bytea, p_position bigint, p_types text[], p_data text[]
) returns bigint language plpgsql as $$
begin
    for i in 1 .. cardinality(p_types) loop
        p_seq := p_seq + 1;
        p_hash := event_hash(p_hash, p_session, p_seq, now(), p_types[i], p_data[i]);
        insert into events values (p_session, p_seq, p_position, now(), p_types[i], p_data[i], p_hash);
    end loop;
    update heads set seq = p_seq, hash = p_hash, position = p_position, active_at = now() where session_id = p_session;
    return p_seq;
end $$;

create function append_events(p_session uuid, p_types text[], p_data text[]) returns bigint language plpgsql as $$
declare
    head record;
begin
    select seq, hash, next_position(position, position_offset) as position
      into strict head from heads, team where session_id = p_session and singleton for no key update of heads;
    return chain_events(p_session, head.seq, head.hash, head.position, p_types, p_data);
end $$;

-- Every change in a call's life, as one round trip and one commit. `p_request` is given with the first step only,
-- `p_version` when the step rests on a decision, and `p_item` with the last.
create function step_call(
    p_session uuid, p_call text, p_step bigint, p_status text,
    p_turn text, p_parent text, p_submitted_by text, p_mode text, p_tool text, p_request text,
    p_summary text, p_action text, p_decided_by text,
    p_node uuid, p_lease uuid, p_version bigint, p_rules_version bigint,
    p_starts integer, p_ends integer, p_output text,
    p_item text, p_result text, p_created timestamptz, p_finished timestamptz, p_types text[], p_data text[]
) returns text language plpgsql
-- Plans are kept, and one made while a table was small must not scan it once it has grown.
set enable_seqscan = off as $$
declare
    head record;
    known record;
    refusal text;
begin
    select version, rules_version, seq, hash, next_position(position, position_offset) as position,
           case when p_version is not null then (select lease_until from nodes where id = p_node and lease = p_lease) end
               as lease_until
      into head from heads, team where session_id = p_session and singleton for no key update of heads;
    if head.version is null and (p_request is not null or p_item is null) then
        refusal := 'deleted';
    elsif p_version <> head.version or p_rules_version <> head.rules_version then
        refusal := 'stale';
    elsif p_version is not null and (head.lease_until > clock_timestamp()) is not true then
        refusal := 'no_lease';
    end if;

    if refusal is null and p_request is not null then
        insert into calls (session_id, call_id, turn_id, parent_call_id, submitted_by, approval_mode, tool, summary,
                           request, status, step, action, decided_by, item, result, created_at, finished_at)
        values (p_session, p_call, p_turn, p_parent, p_submitted_by, p_mode, p_tool, coalesce(p_summary, ''),
                p_request, p_status, p_step, p_action, p_decided_by, p_item, p_result, p_created, p_finished)
        on conflict do nothing;
    elsif refusal is null then
        -- Not `is null`, which would let the planner read the index of all unfinished calls.
        update calls set status = p_status, step = p_step, summary = coalesce(p_summary, summary),
                         action = coalesce(p_action, action), decided_by = coalesce(p_decided_by, decided_by),
                         item = p_item, result = p_result, finished_at = p_finished
         where session_id = p_session and call_id = p_call and step <> p_step and num_nulls(finished_at) = 1;
    end if;
    if refusal is not null or not found then
        select step, finished_at into known from calls where session_id = p_session and call_id = p_call;
        return case when known.step = p_step then 'done'
                    when found and (p_request is not null or known.finished_at is not null) then 'taken'
                    else coalesce(refusal, 'deleted') end;
    end if;

    if p_starts is not null then
        insert into attempts (session_id, call_id, number, node_id, lease, finished_at)
        values (p_session, p_call, p_starts, p_node, p_lease, case when p_ends = p_starts then now() end);
    elsif p_ends is not null and p_finished is null then
        update attempts set finished_at = now(), output = p_output
         where session_id = p_session and call_id = p_call and number = p_ends;
    end if;
    if cardinality(p_types) > 0 then
        head.seq := chain_events(p_session, head.seq, head.hash, head.position, p_types, p_data);
    end if;
    return 'done';
end $$;

-- False if the idempotency key is taken.
create function create_session(
    p_id uuid, p_principal text, p_owner text, p_node uuid, p_ancestors uuid[], p_name text, p_labels jsonb,
    p_status text, p_mode text, p_settings text, p_cwd text, p_protected text, p_setup_pending boolean,
    p_key text, p_request_hash bytea, p_at timestamptz, p_event text
) returns boolean language plpgsql as $$
begin
    insert into sessions (id, principal, owner, node_id, ancestors, name, labels, status, approval_mode, settings, cwd,
                          protected, setup_pending, idempotency_key, request_hash, created_at)
    values (p_id, p_principal, p_owner, p_node, p_ancestors, p_name, p_labels, p_status, p_mode, p_settings, p_cwd,
            p_protected, p_setup_pending, p_key, p_request_hash, p_at)
    on conflict do nothing;
    if not found then return false; end if;
    insert into heads (session_id) values (p_id);
    perform append_events(p_id, array['session.created'], array[p_event]);
    return true;
end $$;

-- Returns how many grants ended with the previous turn, or null if the call is a repeat.
create function start_turn(p_session uuid, p_turn text, p_call text, p_event text) returns bigint
language plpgsql as $$
declare
    ended bigint;
begin
    perform from heads where session_id = p_session for no key update;
    perform from calls where session_id = p_session and call_id = p_call;
    if found then return null; end if;
    update sessions set turn_id = p_turn where id = p_session and turn_id is distinct from p_turn;
    if not found then return 0; end if;
    update grants set ended_at = now() where session_id = p_session and scope = 'turn' and ended_at is null;
    get diagnostics ended = row_count;
    if ended > 0 then update heads set version = version + 1 where session_id = p_session; end if;
    perform append_events(p_session, array['turn.started'], array[p_event]);
    return ended;
end $$;

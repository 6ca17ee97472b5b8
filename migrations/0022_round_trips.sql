-- Steps, decisions and deletions that each take one round trip.

-- Counts the session's turns. A worker may send a turn's start more than once, and the number keeps a late one from counting.
alter table sessions add turn_number bigint not null default 0;
-- Counts the changes to an approval, so that one which rests on an earlier reading is refused.
alter table approvals add revision integer not null default 0;

-- Tells the other nodes of a change once it commits. The payload is a `Notice`: see `server/store/src/bus.rs`.
create function notify_nodes(p_origin text, p_kind text, p_id uuid) returns void language sql as $$
    select pg_notify('tollgate', format('[%s,{"%s":"%s"}]', p_origin, p_kind, p_id))
$$;

-- Writes a receipt, unless this transaction has done so. It fails if the receipt has been made void.
create function write_receipt(p_id uuid) returns void language sql as $$
    insert into receipts select p_id where not exists (select from receipts where id = p_id and not is_void)
$$;

-- Ends the previous turn with its grants, for the session's sub-agents too. Returns the sessions that lost a grant.
drop function start_turn;
create function start_turn(p_session uuid, p_turn text, p_number bigint, p_event text) returns uuid[]
language plpgsql as $$
declare
    changed uuid[] := '{}';
begin
    perform from heads where session_id = p_session and version is not null for no key update;
    if not found then return changed; end if;
    update sessions set turn_id = p_turn, turn_number = p_number
     where id = p_session and turn_number <= p_number and turn_id is distinct from p_turn;
    if not found then return changed; end if;
    update grants set ended_at = now() where session_id = p_session and scope = 'turn' and ended_at is null;
    if found then
        changed := array(select touch_session(p_session));
    end if;
    perform append_events(p_session, array['turn.started'], array[p_event]);
    return changed;
end $$;

-- The arguments of `step_call`, then those of `hold_workspace` and of `start_turn` if the step needs these.
create type call_step as (
    session uuid, call uuid, step bigint, status text, approvals uuid[],
    call_id text, response text, turn text, parent text, submitted_by text, mode text, tool text,
    request bytea, summary text, action bytea, is_command boolean, decided_by text,
    node uuid, lease uuid, version bigint, rules_version bigint,
    starts integer, ends integer, output text,
    result bytea, result_bytes integer, is_quoted boolean, outcome text, exit_code integer,
    created timestamptz, finished timestamptz, types text[], data text[],
    workspace uuid, epoch integer, changing_call uuid,
    new_turn text, turn_number bigint, turn_event text
);

-- Stores steps of any sessions in one commit, and gives a row for each. A lone step waits for its session's lock. One of
-- several is `busy` instead, so that no session holds up another.
create function step_calls(p_steps call_step[]) returns table (stepped text, changed uuid[]) language plpgsql
set enable_seqscan = off as $$
declare
    s call_step;
    -- Null for a lone step.
    locked uuid[];
begin
    if cardinality(p_steps) > 1 then
        locked := array(select session_id from heads
                         where session_id = any(array(select unnest(array[session, workspace]) from unnest(p_steps)))
                           for no key update skip locked);
    end if;
    foreach s in array p_steps loop
        changed := '{}';
        if not locked @> array[s.session, coalesce(s.workspace, s.session)] then
            stepped := 'busy';
        elsif s.workspace is not null and not hold_workspace(s.workspace, s.epoch, s.session, s.changing_call, null) then
            stepped := 'moved';
        else
            if s.new_turn is not null then
                changed := start_turn(s.session, s.new_turn, s.turn_number, s.turn_event);
            end if;
            stepped := step_call(
                s.session, s.call, s.step, s.status, s.approvals,
                s.call_id, s.response, s.turn, s.parent, s.submitted_by, s.mode, s.tool,
                s.request, s.summary, s.action, s.is_command, s.decided_by,
                s.node, s.lease, s.version, s.rules_version,
                s.starts, s.ends, s.output,
                s.result, s.result_bytes, s.is_quoted, s.outcome, s.exit_code,
                s.created, s.finished, s.types, s.data);
        end if;
        return next;
    end loop;
end $$;

create type new_grant as (id uuid, scope text, turn text, covers text, event text);

-- Changes a pending approval, with its event and the grants that its answer gives. Returns the sessions whose grants
-- changed, or null if the approval is no longer as it was read. A grant is left out if the session has it already, or
-- if it is for a turn that has ended.
create function revise_approval(
    p_session uuid, p_id uuid, p_revision integer, p_status text, p_votes text, p_question text,
    p_decision text, p_by text, p_by_kind text, p_at timestamptz, p_refuses_call boolean,
    p_type text, p_event text, p_grants new_grant[], p_origin text, p_receipt uuid
) returns uuid[] language plpgsql as $$
declare
    asking_call uuid;
    g new_grant;
    changed uuid[] := '{}';
begin
    perform from heads where session_id = p_session for no key update;
    update approvals set revision = revision + 1, status = p_status, votes = coalesce(p_votes, votes),
                         question = coalesce(p_question, question), decision = p_decision, decided_by = p_by,
                         decider_kind = p_by_kind, decided_at = p_at
     where id = p_id and revision = p_revision and status = 'pending'
    returning call into asking_call;
    if not found then return null; end if;
    perform write_receipt(p_receipt);
    perform append_events(p_session, array[p_type], array[p_event]);

    foreach g in array p_grants loop
        insert into grants (id, session_id, turn_id, scope, covers, approval_id, granted_by, created_at)
        select g.id, s.id, g.turn, g.scope, g.covers, p_id, p_by, p_at from sessions s
         where s.id = p_session
           and (g.scope <> 'turn' or s.turn_id is not distinct from g.turn and not exists (
                select from calls where session_id = s.id and id = asking_call and turn_id is distinct from s.turn_id))
           and not exists (
                select from grants where session_id = s.id and ended_at is null and scope = g.scope and covers = g.covers);
        if found then
            perform append_events(p_session, array['grant.created'], array[g.event]);
            changed := array(select touch_session(p_session));
        end if;
    end loop;
    if p_refuses_call then
        update calls set is_refused = true where session_id = p_session and id = asking_call;
    end if;
    perform notify_nodes(p_origin, 'Session', member) from unnest(changed) member;
    perform notify_nodes(p_origin, 'Approval', p_id);
    return changed;
end $$;

-- Deletes a session with its sub-agents' sessions, and returns them, parents first. Returns null, and changes nothing,
-- if it is gone or any has a pending approval.
create function delete_session(p_session uuid, p_event text, p_origin text, p_receipt uuid) returns uuid[]
language plpgsql as $$
declare
    members uuid[];
begin
    perform from heads where session_id = p_session and version is not null for no key update;
    if not found then return null; end if;
    members := array(select session_id from heads
                      where version is not null and session_id = any(p_session || array(
                            select id from sessions where ancestors <> '{}' and ancestors @> array[p_session]))
                      order by session_id for no key update);
    if exists (select from approvals where session_id = any(members) and status = 'pending') then return null; end if;
    perform write_receipt(p_receipt);
    perform append_events(member, array['session.deleted'], array[p_event]), notify_nodes(p_origin, 'Session', member)
       from unnest(members) member;
    update sessions set deleted_at = now() where id = any(members);
    delete from messages where recipient = any(members);
    update grants set ended_at = now() where session_id = any(members) and ended_at is null;
    update heads set version = null where session_id = any(members);
    return members;
end $$;

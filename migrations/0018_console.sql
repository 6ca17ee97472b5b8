-- A call's `number` comes with its first commit, and calls that run together commit in any order. Lists go by the time of
-- posting instead. As on `calls_by_session`, the condition always holds, and keeps other look-ups off this index.
create index calls_in_order on calls (session_id, created_at) include (turn_id) where number > 0;

-- The calls that have returned while their process goes on.
create index calls_with_processes on calls (session_id) where outcome = 'running' and is_command;

create index events_of_connections on events (position) where type = 'network.connection';

-- The log in stretches of positions, each with a Bloom filter of its text: see `server/store/src/search_index.rs`.
create table search_index (
    last_position bigint primary key,
    first_position bigint not null,
    -- Null from when some of the stretch is erased until it has been read again.
    filter bytea
);
alter table search_index alter filter set storage external;
create index search_index_outdated on search_index (last_position) where filter is null;

-- Why the latest attempt failed. Null if it succeeded.
alter table webhooks add last_error text;

-- Whether `activity` has dealt with this call's questions. A call counts once, however many it asks.
alter table calls add is_tallied boolean not null default false;
update calls c set is_tallied = true from approvals a, activity_cursor cursor
where a.id = c.approval_ids[1] and a.call = c.id and a.decided_at <= cursor.decided_at
  and (a.decider_kind is null or a.decider_kind = 'reviewer');
create index calls_to_tally on calls (number) where approval_ids <> '{}' and not is_tallied;

-- Whether any of these questions waited for a person, and was not settled by a guardian, a rule or a grant instead.
create function needed_a_person(approval_ids uuid[]) returns boolean language sql stable as $$
    select exists (select from approvals where id = any(approval_ids) and (decider_kind is null or decider_kind = 'reviewer'))
$$;

create or replace function count_activity(after_call bigint, last_call bigint, after_time timestamptz, last_time timestamptz)
returns setof activity language sql stable as $$
    with of_sessions (session_id, hour, measure, bucket, count) as (
        select session_id, date_bin('1 hour', created_at, 'epoch'), 'calls', 0, count(*) from calls
        where number > after_call and number <= last_call group by 1, 2
        union all
        select session_id, date_bin('1 hour', decided_at, 'epoch'), status,
               round(8 * ln(greatest(1, 1000 * extract(epoch from decided_at - created_at)::float8)) / ln(2))::integer,
               count(*)
        from approvals
        where decided_at > after_time and decided_at <= last_time and (decider_kind is null or decider_kind = 'reviewer')
        group by 1, 2, 3, 4)
    select hour, measure, bucket, sum(count)::bigint, team from of_sessions join heads using (session_id)
    group by hour, measure, bucket, team
$$;

-- One-time links, and the browser sessions that they, a token or the identity provider open.
create table sign_ins (
    id uuid primary key,
    hash bytea not null unique,
    is_link boolean not null,
    principal text not null,
    name text not null,
    role text not null,
    method text not null,
    -- It ends when this token is revoked.
    token_id uuid references tokens,
    created_at timestamptz not null default now(),
    expires_at timestamptz not null
);

-- Each webhook has queued every event below its position.
create table webhooks (
    name text primary key,
    position bigint not null
);

create table outbox (
    id uuid primary key default gen_random_uuid(),
    webhook text not null references webhooks,
    session_id uuid not null,
    seq bigint not null,
    position bigint not null,
    attempts integer not null default 0,
    -- Null once it is given up.
    due_at timestamptz default now(),
    error text,
    created_at timestamptz not null default now()
);
create index outbox_due on outbox (webhook, due_at, position, seq);

-- Hourly counts, so that the overview reads none of the calls that they sum up.
create table activity (
    hour timestamptz not null,
    measure text not null,
    bucket integer not null,
    count bigint not null,
    primary key (hour, measure, bucket)
);
create table activity_cursor (
    singleton boolean primary key default true check (singleton),
    call_number bigint not null default 0,
    decided_at timestamptz not null default '-infinity'
);
insert into activity_cursor default values;
create index approvals_by_decision on approvals (decided_at) where decided_at is not null;

create function decided_by_person(decision text) returns boolean language sql immutable as $$
    select starts_with(decision, '{"by":{"type":"reviewer"')
$$;

-- Counts the calls and ended approvals in two ranges. Waits fall in buckets of milliseconds, eight to a doubling.
create function count_activity(after_call bigint, last_call bigint, after_time timestamptz, last_time timestamptz)
returns setof activity language sql stable as $$
    with ended as (select * from approvals where decided_at > after_time and decided_at <= last_time
                      and (decision is null or decided_by_person(decision)))
    select date_bin('1 hour', created_at, 'epoch'), 'calls', 0, count(*) from calls
     where number > after_call and number <= last_call group by 1
    union all
    select date_bin('1 hour', c.created_at, 'epoch'), 'asked', 0, count(*)
      from ended a join calls c using (session_id, call_id) where c.approval_ids[1] = a.id group by 1
    union all
    select date_bin('1 hour', decided_at, 'epoch'), status,
           round(8 * ln(greatest(1, 1000 * extract(epoch from decided_at - created_at)::float8)) / ln(2))::integer, count(*)
      from ended group by 1, 2, 3
$$;

-- Calls write most events, and need no entry in these.
create index events_by_type on events (session_id, type, seq) where not starts_with(type, 'call.');
create index events_besides_calls on events (position) where not starts_with(type, 'call.');

-- Every event below this position is visible.
create function settled_position() returns bigint language sql stable as $$
    select pg_snapshot_xmin(pg_current_snapshot())::text::bigint + position_offset from team
$$;

-- Bisects the log, whose positions follow time to within the length of a transaction.
create function position_at(moment timestamptz) returns bigint language plpgsql stable as $$
declare
    low bigint := (select min(position) from events);
    high bigint := (select max(position) + 1 from events);
    middle bigint;
begin
    while low < high loop
        middle := low + (high - low) / 2;
        if (select at from events where position >= middle order by position limit 1) < moment then
            low := middle + 1;
        else
            high := middle;
        end if;
    end loop;
    return coalesce(low, 0);
end $$;

-- The tools that a backend registered on a session.
create table dynamic_tools (
    session_id uuid not null,
    name text not null,
    spec text not null,
    primary key (session_id, name)
);

-- The MCP servers that a reviewer switched on for a session.
create table connectors (
    session_id uuid not null,
    server text not null,
    primary key (session_id, server)
);

-- What a backend posted for a call that it ran itself.
create table call_results (
    session_id uuid not null,
    call_id text collate "C" not null,
    result text not null,
    primary key (session_id, call_id)
);

-- A session's row outlives its deletion, for the log. A webhook's secret must not.
create function forget_extensions() returns trigger language plpgsql as $$
begin
    delete from dynamic_tools where session_id = new.id;
    delete from connectors where session_id = new.id;
    delete from call_results where session_id = new.id;
    return null;
end $$;

create trigger forget_extensions after update of deleted_at on sessions
    for each row execute function forget_extensions();

-- A sub-agent is a session on its parent's workspace. Closing it deletes that session.
create table agents (
    session_id uuid primary key references sessions,
    root_id uuid not null references sessions,
    path text not null,
    status text not null,
    -- JSON, like `messages.text`: a model may write NUL.
    last_task text not null
);
create index agents_by_root on agents (root_id);

create table messages (
    id uuid primary key,
    recipient uuid not null references sessions,
    sender text not null,
    kind text not null,
    text text not null,
    interrupt boolean not null,
    -- The `wait_agent` call that it woke.
    woke text,
    created_at timestamptz not null default now()
);
create index messages_by_recipient on messages (recipient, id);

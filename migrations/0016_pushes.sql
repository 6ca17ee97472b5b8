-- The diffs of a push that was asked about, in pieces. `object` is a commit or a tag, or empty for the whole push.
create table push_diffs (
    approval_id uuid not null references approvals on delete cascade,
    position integer not null,
    object text collate "C" not null,
    text bytea not null,
    primary key (approval_id, position)
);

-- The pushes that the gate has judged, to try rules on.
create table pushes (
    id uuid primary key,
    session_id uuid not null references sessions on delete cascade,
    push text not null,
    by_grant boolean not null,
    denied_by_reviewer boolean not null,
    created_at timestamptz not null default now()
);
create index pushes_by_session on pushes (session_id);

-- The links to previews. A link's name is derived from its seed with the cluster key, so a dump opens none.
create table previews (
    session_id uuid not null,
    port integer not null,
    -- Who asked for it. It works only for as long as they could ask again.
    principal text not null,
    seed uuid not null,
    name_hash bytea not null unique,
    expires_at timestamptz not null,
    primary key (session_id, port, principal)
);

-- Snapshots, the layers that they are made of, and the saves by which a workspace outlives its worker.

-- How often a workspace has moved. Its worker names this in each step, so one that it has left can write nothing.
alter table heads add column epoch integer not null default 0;

-- The session whose snapshot this one began with.
alter table sessions add column forked_from uuid;
create index sessions_forks on sessions (forked_from) where forked_from is not null;

-- A workspace moves only between workers that have the same `store` and the same `kind`.
alter table nodes
    add column store uuid,
    add column kind text,
    add column is_draining boolean not null default false,
    add column retired_at timestamptz;

-- A folder that nothing writes any more. `bytes` is null while it is being made, and `store` until its objects are there.
create table layers (
    id text primary key,
    team text not null,
    principal text not null,
    node_id uuid not null,
    bytes bigint,
    store uuid,
    manifests text[] not null default '{}',
    packs text[] not null default '{}'
);
create index layers_by_team on layers (team, principal);
create index layers_by_node on layers (node_id, store);

-- A layer is kept while it has a holder: a session, a snapshot or a left copy.
create table layer_uses (
    holder uuid not null,
    layer_id text not null references layers,
    primary key (holder, layer_id)
);
create index layer_uses_by_layer on layer_uses (layer_id);

-- The layers and the saves that are no longer wanted. Workers remove their folders, and their objects twice: at once,
-- and again when no upload can still be under way.
create table discarded (
    id text primary key,
    is_layer boolean not null,
    discarded_at timestamptz not null default now(),
    sweep_at timestamptz default now()
);
create index discarded_to_sweep on discarded (sweep_at) where sweep_at is not null;

create table snapshots (
    id uuid primary key,
    team text not null,
    principal text not null,
    owner text not null,
    name text,
    session_id uuid not null,
    node_id uuid not null,
    origin text not null,
    -- Newest first.
    layers text[] not null,
    bytes bigint not null,
    details text not null,
    created_at timestamptz not null default now(),
    unique (team, name)
);
create index snapshots_by_team on snapshots (team, id);
create index snapshots_by_session on snapshots (session_id);

-- A workspace's own folders in the object store, and the layers beneath them. `store` is null until the first save.
create table saves (
    session_id uuid primary key,
    layers text[] not null default '{}',
    start text[] not null default '{}',
    store uuid,
    manifests text[] not null default '{}',
    packs text[] not null default '{}',
    -- Whether another worker could not restore it, so that everything must be sent again.
    is_damaged boolean not null default false,
    -- Whether the session's worker has yet to take it in, and whether changes were given up for that.
    is_arriving boolean not null default false,
    has_loss boolean not null default false
);
create index saves_arriving on saves (session_id) where is_arriving;

-- What may have changed a workspace since its save: a call, or else what `what` says.
create table unsaved_changes (
    id bigint generated always as identity,
    session_id uuid not null,
    caller uuid,
    call uuid,
    what text,
    primary key (session_id, id)
);

-- The files that a workspace left on a worker when it moved. Lost ones are newer than the save that it went on from.
create table left_copies (
    id uuid primary key,
    session_id uuid not null,
    node_id uuid not null,
    epoch integer not null,
    is_lost boolean not null
);
create index left_copies_by_node on left_copies (node_id);
create index left_copies_by_session on left_copies (session_id);

-- A restore whose worker is about to replace the session's layers, or has and is yet to say so.
create table pending_restores (
    session_id uuid primary key,
    snapshot_id uuid not null,
    previous_snapshot_id uuid not null,
    layers text[] not null,
    protected text not null,
    by_name text not null
);

-- What a session's model is told with its next result.
create table notices (
    session_id uuid primary key,
    text text not null
);

create function is_saved(p_workspace uuid) returns boolean language sql stable as $$
    select exists (select from saves where session_id = p_workspace and store is not null)
       and not exists (select from unsaved_changes where session_id = p_workspace)
$$;

create function has_lease(p_node uuid) returns boolean language sql stable as $$
    select exists (select from nodes where id = p_node and lease_until > now())
$$;

-- The status that clients see.
create function shown_status(p_stored text, p_node uuid, p_workspace uuid) returns text language sql stable as $$
    select case when p_stored = 'failed' or has_lease(p_node) or is_saved(p_workspace) then p_stored else 'unavailable' end
$$;

-- Locks a workspace, and returns false if it has moved. A call or a `p_what` is recorded as an unsaved change.
create function hold_workspace(p_workspace uuid, p_epoch integer, p_caller uuid, p_call uuid, p_what text)
returns boolean language plpgsql as $$
declare
    head record;
begin
    select epoch, version into head from heads where session_id = p_workspace for no key update;
    if head.epoch <> p_epoch then
        return false;
    end if;
    if head.version is not null and (p_call is not null or p_what is not null) then
        insert into unsaved_changes (session_id, caller, call, what) values (p_workspace, p_caller, p_call, p_what);
    end if;
    return true;
end $$;

create function release_layers() returns trigger language plpgsql as $$
begin
    -- A lost copy becomes a snapshot with the same id.
    delete from layer_uses where holder = old.id and not exists (select from snapshots where id = old.id);
    return null;
end $$;
create trigger release_layers after delete on snapshots for each row execute function release_layers();
create trigger release_layers after delete on left_copies for each row execute function release_layers();

create function forget_workspace() returns trigger language plpgsql as $$
begin
    with save as (delete from saves where session_id = new.id returning session_id),
         uses as (delete from layer_uses where holder = new.id),
         changes as (delete from unsaved_changes where session_id = new.id),
         restore as (delete from pending_restores where session_id = new.id),
         notice as (delete from notices where session_id = new.id),
         undos as (delete from snapshots where session_id = new.id and origin = 'before_restore'),
         copies as (update left_copies set is_lost = false where session_id = new.id)
    insert into discarded (id, is_layer) select session_id, false from save on conflict do nothing;
    return null;
end $$;
create trigger forget_workspace after update of deleted_at on sessions for each row execute function forget_workspace();

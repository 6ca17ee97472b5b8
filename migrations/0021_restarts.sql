-- Whether the worker was asked to stop, and so is likely to be back in a moment.
alter table nodes add is_stopping boolean not null default false;

-- The stops and cancels that could not reach a session's worker. It carries them out when it next renews its lease.
create table pending_stops (
    node_id uuid not null,
    session_id uuid not null,
    calls uuid[] not null,
    ends_processes boolean not null,
    primary key (node_id, session_id)
);

alter table sessions
    -- Whether anything was uploaded while `setup` was pending. Until then, provisioning can start from nothing again.
    add has_uploads boolean not null default false,
    -- How often its worker has stopped while it was being provisioned.
    add interruptions integer not null default 0;
-- Earlier versions recorded no uploads, so these may have some. One that is provisioning as well could be in its clone
-- or in its `setup`, and is given up.
update sessions set has_uploads = true, interruptions = case when status = 'provisioning' then 1000 else 0 end
 where setup_pending and deleted_at is null;

-- Nothing is sent to the URL that has this digest until that time, because its receiver asked for that.
alter table webhooks add paused_url bytea, add paused_until timestamptz;

-- A transaction writes a row here, so that a node which got no reply to its commit can ask whether that took place.
-- Ids begin with their time, by which old rows are dropped.
create table receipts (
    id uuid primary key,
    -- Written by the node that asked and found none, so that the transaction cannot commit afterwards.
    is_void boolean not null default false
);

-- Every event below this position is visible. Only Tollgate's own transactions on this database write events, so one
-- that is known to be another's is passed over. The result can fall back, but what it once said stays true.
create or replace function settled_position() returns bigint language plpgsql stable as $$
declare
    running xid8[] := array(select pg_snapshot_xip(pg_current_snapshot()));
    oldest xid8;
begin
    if cardinality(running) > 0 then
        select id into oldest from unnest(running) id
         where id::xid <> all(array(
                   select backend_xid from pg_stat_activity
                    where backend_xid is not null
                      and (datname is distinct from current_database() or not starts_with(application_name, 'tollgate'))
                   union all select transaction from pg_prepared_xacts))
         order by id limit 1;
    end if;
    return coalesce(oldest, pg_snapshot_xmax(pg_current_snapshot()))::text::bigint + (select position_offset from team);
end $$;

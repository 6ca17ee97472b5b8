-- A network approval for "once" outlives its call, and goes to the next call that tries. This marks it as used.
create table spent_approvals (
    approval_id uuid primary key references approvals on delete cascade
);

-- Secrets that a backend supplied, encrypted with a key that stays on the disk of the session's worker.
create table session_secrets (
    session_id uuid not null references sessions on delete cascade,
    name text not null,
    sealed bytea not null,
    primary key (session_id, name)
);

create function forget_secrets() returns trigger language plpgsql as $$
begin
    delete from session_secrets where session_id = new.id;
    return null;
end $$;
create trigger secrets_end_with_their_session after update of deleted_at on sessions
    for each row execute function forget_secrets();

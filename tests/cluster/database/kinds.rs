//! Versions, poolers and settings: each works, or is refused by name.

use std::{io::Write, os::unix::net::UnixListener};

use tollgate_testkit::*;

use super::proxy::read_message;
use crate::nodes::start_three_and_use_each;

/// Takes a call through a cluster on this version, and has it check every statement of the store.
async fn use_version(which: &str, major: &str) {
    let postgres = Postgres::start_version(which);
    let database = postgres.create_database();
    assert_eq!(psql(&database, "select current_setting('server_version_num')::int / 10000"), major);
    let [front, ..] = start_three_and_use_each(&database, "").await;
    assert!(front.export("").await.contains("approval.resolved"));

    let files = std::fs::read_dir(repo_root().join("server/store/.sqlx")).unwrap();
    let prepare = |file: std::io::Result<std::fs::DirEntry>| {
        let described: Value = serde_json::from_slice(&std::fs::read(file.unwrap().path()).unwrap()).unwrap();
        format!("prepare statement as {}\n; deallocate statement;", described["query"].as_str().unwrap())
    };
    let statements: Vec<String> = files.map(prepare).collect();
    assert!(statements.len() > 100);
    for some in statements.chunks(40) {
        psql(&database, &some.concat());
    }
}

#[tokio::test]
async fn the_oldest_supported_version_works() {
    use_version("oldest", "14").await;
}

#[tokio::test]
async fn the_newest_supported_version_works() {
    use_version("newest", "18").await;
}

#[tokio::test]
async fn an_older_version_is_refused_by_name() {
    // It lets anyone in, gives its version, and says "ready" to whatever follows.
    let (folder, ready) = (host_dir(), b"Z\0\0\0\x05I");
    let listener = UnixListener::bind(folder.join(Postgres::SOCKET)).unwrap();
    std::thread::spawn(move || {
        let (mut client, _) = listener.accept().unwrap();
        read_message(&mut client, 0).unwrap();
        client.write_all(&[&b"R\0\0\0\x08\0\0\0\0S\0\0\0\x19server_version\x0013.20\0"[..], ready].concat()).unwrap();
        while read_message(&mut client, 1).is_ok() && client.write_all(ready).is_ok() {}
    });
    let url = format!("postgres://tollgate@localhost:5432/old?host={}&sslmode=disable", folder.display());
    let said = TestApp::builder().database(url).start_failure().await;
    assert!(said.contains("PostgreSQL 13 is too old: Tollgate needs 14 or later"), "{said}");
}

#[tokio::test]
async fn pgbouncer_works_with_its_default_settings() {
    let postgres = Postgres::shared();
    let pooler = postgres.start_pgbouncer("");
    let database = postgres.url_through(&postgres.create_database(), &pooler.folder);
    // Its pool of 20 is for all the nodes.
    start_three_and_use_each(&database, "[cluster]\ndatabase_connections = 6").await;
}

#[tokio::test]
async fn pgbouncer_in_transaction_mode_is_refused_by_name() {
    let postgres = Postgres::shared();
    let database = postgres.create_database();
    for order in ["server_round_robin = 0", "server_round_robin = 1\nmin_pool_size = 3"] {
        let pooler = postgres.start_pgbouncer(&format!("pool_mode = transaction\n{order}"));
        let said = TestApp::builder().database(postgres.url_through(&database, &pooler.folder)).start_failure().await;
        assert!(said.contains("pooler in transaction mode"), "{said}");
    }
    assert_eq!(psql(&database, "select count(*) from pg_tables where schemaname = 'public'"), "0");
}

fn set_for_database(database: &str, setting: &str) {
    psql(database, &format!("alter database {} set {setting}", psql(database, "select current_database()")));
}

#[tokio::test]
async fn a_read_only_database_is_refused_by_name() {
    let database = Postgres::shared().create_database();
    set_for_database(&database, "default_transaction_read_only = on");
    let said = TestApp::builder().database(database).start_failure().await;
    assert!(said.contains("the database is read-only"), "{said}");
}

#[tokio::test]
async fn settings_that_would_break_a_guarantee_are_overridden_or_warned_of() {
    let database = Postgres::shared().create_database();
    set_for_database(&database, "synchronous_commit = off");
    set_for_database(&database, "default_transaction_isolation = serializable");
    let app = TestApp::builder().database(database).start().await;
    app.sql(
        "create table seen (settings text);
         create function note() returns trigger language plpgsql as $$ begin
             insert into seen values (concat_ws(', ', current_setting('synchronous_commit'),
                 current_setting('transaction_isolation'), current_setting('idle_in_transaction_session_timeout')));
             return null;
         end $$;
         create trigger note after insert on events execute function note()",
    );
    app.unasked_session().await.stdout("touch f").await;
    assert_eq!(app.sql("select distinct settings from seen"), "on, read committed, 10s");
    assert!(app.log().contains("synchronous_commit is off") && app.log().contains("fsync off"), "{}", app.log());
}

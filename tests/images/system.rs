//! What programs expect of a whole system, on the host's.

use tollgate_testkit::*;

use crate::assert_has;

/// Each case is a script and what it prints. An `earlier` script runs first, in a call of its own.
#[tokio::test]
async fn every_case_prints_what_it_would_on_a_real_machine() {
    let cases = std::fs::read_to_string(repo_root().join("tests/cases/system.jsonl")).unwrap();
    for builder in [TestApp::builder(), TestApp::builder().ordinary_user()] {
        let app = builder.start().await;
        for case in cases.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
            let session = app.session(json!({"profile": "coding"})).await;
            if let Some(earlier) = case["earlier"].as_str() {
                session.stdout(earlier).await;
            }
            assert_eq!(session.stdout(case["script"].as_str().unwrap()).await, case["stdout"], "{}", case["id"]);
        }
    }
}

#[tokio::test]
async fn a_tree_of_setgid_folders_can_be_copied() {
    let app = TestApp::start().await;
    let script = "mkdir -p a/b && chmod -R 2775 a && cp -a a c && chmod -R u+w c \
                  && python3 -c 'import shutil; shutil.copytree(\"a\", \"d\")' && stat -c %a c/b d/b";
    assert_eq!(app.unasked_session().await.stdout(script).await, "2775\n2775\n");
}

const CHURN: &str = "class Churn { public static void main(String[] words) {
    byte[][] live = new byte[40][];
    for (int n = 0; n < 3000; n++) live[n % 40] = new byte[1 << 20];
    System.out.println(Runtime.getRuntime().maxMemory() >> 20);
} }";

#[tokio::test]
async fn a_jvm_sizes_its_heap_from_the_sessions_memory() {
    let app = TestApp::start().await;
    let session = app.session(json!({"approval_mode": "never", "limits": {"memory_mb": 400}})).await;
    session.write("Churn.java", CHURN).await;
    let heap_mb: u32 = session.stdout("java Churn.java").await.trim().parse().unwrap();
    assert!((64..=200).contains(&heap_mb), "{heap_mb}");
}

#[tokio::test]
async fn postgres_runs_with_its_default_settings() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    let programs = Postgres::program("initdb").with_file_name("");
    let script = format!("PATH={}:$PATH; initdb --no-sync data && pg_ctl -D data -l log -w start", programs.display());
    session.stdout(&script).await;
    let psql = format!("{}psql postgres -Atc 'select 6 * 7'", programs.display());
    assert_eq!(session.stdout(&psql).await, "42\n");
    assert_has(json!(session.agent.list(&session.path("/ports")).await).to_string(), "\"port\":5432");
}

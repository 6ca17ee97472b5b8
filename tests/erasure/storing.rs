//! Output is stored once, and everything still reads as it was written.

use tollgate_testkit::*;

use crate::entries;

#[tokio::test]
async fn a_result_that_quotes_its_events_is_read_back_whole_and_adds_little() {
    let app = TestApp::start().await;
    let noise = |bytes: u32| format!("head -c {bytes} /dev/urandom | base64");
    let scripts = [
        noise(3000),
        format!("{0}; sleep .3; {0} >&2; sleep .3; {0}", noise(3000)),
        format!(r#"printf '\0\1\2"\\é\n%.0s' $(seq 50); {}"#, noise(3000)),
        format!(r"printf '\033[31mred\033[0m\n'; {0}; printf '1%%\r2%%\n'; {0}", noise(3000)),
        "for n in 1 2 3; do echo the same line, again and again; sleep .2; done".to_owned(),
    ];
    // These two frame a command's output as text and as JSON.
    for form in ["freeform", "function"] {
        let session = app.session(json!({"approval_mode": "never", "tools": {"apply_patch": form}})).await;
        for script in &scripts {
            let call = session.sh(script).await;
            let listed = session.agent.list(&session.path("/calls")).await.pop().unwrap();
            assert_eq!(listed, call.0, "{script}");
        }
        let largest = app.sql("select max(length(packed_result)) from calls");
        assert!(largest.parse::<u32>().unwrap() < 200, "{form}: {largest} bytes");

        let call = session.sh(&noise(2_000_000)).await;
        assert_eq!(session.agent.list(&session.path("/calls")).await.pop().unwrap(), call.0);
        session.delete().await;
    }
}

#[tokio::test]
async fn a_page_a_stream_and_a_filter_can_begin_and_end_among_the_events_of_one_row() {
    let app = TestApp::start().await;
    let session = app.unasked_session().await;
    for _ in 0..3 {
        session.stdout("echo out; ls missing; true").await;
    }
    assert_ne!(app.sql("select count(*) from events where events_in(type) > 1"), "0");
    let all = entries(&app, &session, None).await;
    assert!(all.iter().zip(1..).all(|(entry, seq)| entry["seq"] == seq));

    for scope in [format!("session_id={}&", session.id), String::new()] {
        let (mut paged, mut cursor) = (Vec::new(), String::new());
        loop {
            let page = app.admin().get(&format!("/v1/audit?{scope}limit=1{cursor}")).await.expect(200);
            paged.extend(page["data"].as_array().unwrap().iter().filter(|it| it["session_id"] == *session.id).cloned());
            let Some(next) = page["next"].as_str() else { break };
            cursor = format!("&cursor={next}");
        }
        paged.reverse();
        assert_eq!(paged, all);
    }
    for (seen, next) in all.iter().zip(&all[1..]) {
        let mut events = session.agent.events(&session.path("/events"), Some(&seen["seq"].to_string())).await;
        assert_eq!(events.next().await.id, next["seq"].to_string());
    }
    assert_eq!(entries(&app, &session, Some("call.end")).await.len(), 3);
    assert_eq!(app.export(&format!("session_id={}&q=OUT%0A", session.id)).await.lines().count(), 3);
}

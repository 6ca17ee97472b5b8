//! A scripted agent that fixes a small project through the real API, so that there is something to approve.

use anyhow::ensure;
use reqwest::Method;
use serde_json::{Value, json};

use super::remote_client::{Connection, Remote, print_line, text};

/// The project's files. They need only `sh` and `awk`, which every host has.
const PROJECT: [(&str, &str); 3] = [
    ("order.csv", "item,quantity,price\npencil,3,2\nnotebook,2,7\n"),
    ("total.sh", "# Prints what an order costs.\nawk -F, 'NR > 1 { sum += $3 } END { print sum }' \"$1\"\n"),
    (
        "test.sh",
        "sh total.sh order.csv >total.txt\n\
         [ \"$(cat total.txt)\" = 20 ] || { echo \"FAILED: expected 20, got $(cat total.txt)\"; exit 1; }\n\
         echo PASSED\n",
    ),
];

const FIX: &str = "*** Begin Patch
*** Update File: total.sh
@@
-awk -F, 'NR > 1 { sum += $3 } END { print sum }' \"$1\"
+awk -F, 'NR > 1 { sum += $2 * $3 } END { print sum }' \"$1\"
*** End Patch";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let admin = args.connection.open()?;
    // The agent gets a token that cannot approve, as a real one would.
    let token = admin.post("tokens", &json!({"name": "demo agent", "role": "agent"})).await?;
    let played = play(&admin.with_token(text(&token["token"]))).await;
    played.and(admin.delete(&format!("tokens/{}", text(&token["id"]))).await)
}

async fn play(agent: &Remote) -> anyhow::Result<()> {
    let session =
        agent.post("sessions", &json!({"name": "Demo: fix the order total", "approval_mode": "on_request"})).await?;
    let session = text(&session["id"]);
    for (name, content) in PROJECT {
        agent.send(agent.request(Method::PUT, &format!("sessions/{session}/files/{name}")).body(content)).await?;
    }
    print_line("A scripted agent is fixing a failing test. You are its reviewer.")?;

    let command = |line: &'static str| (line, "shell_command", json!({"command": line}));
    let script = [
        ("It looks around. Reading needs no approval.", command("ls && cat total.sh")),
        ("It runs the test, which could change files. Try approving it for the session.", command("sh test.sh")),
        (
            "It fixes the bug. A patch inside the workspace needs no approval.",
            (FIX, "apply_patch", json!({"input": FIX})),
        ),
        ("It runs the test again, which asks only if you approved it just once.", command("sh test.sh")),
    ];
    for (narration, (shown, tool, arguments)) in script {
        print_line(format!("\n# {narration}\n{shown}"))?;
        let call = agent.call(session, tool, arguments).await?;
        print_line(outcome(&call).trim_end())?;
        if matches!(text(&call["status"]), "rejected" | "cancelled") {
            return print_line("\nThat text is what a model would be told. The agent stops here.");
        }
        ensure!(call["status"] == "completed", "the call ended as {}", call["status"]);
    }
    print_line(format!(
        "\nDone. The console has the session's history and diff; `tollgate session delete {session}` removes it."
    ))
}

fn outcome(call: &Value) -> &str {
    call["result"]["stdout"].as_str().unwrap_or_else(|| text(&call["item"]["output"]))
}

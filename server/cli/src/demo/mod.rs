//! A scripted agent that fixes a small project and pushes the fix, through the real API, so that there is something to approve.

use anyhow::ensure;
use reqwest::Method;
use serde_json::{Value, json};

use super::remote_client::{Connection, Remote, print_line, text};

/// The project's files. Its test needs only `sh` and `awk`, which every host has.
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

/// Makes the project a repository, and a copy of it for the remote to serve.
const SETUP: &str = "echo total.txt >.gitignore && git init -q -b main && git add . && git commit -qm 'Add the order total' \
    && git clone -q --bare . ~/shop.git && git remote add origin http://session.invalid/shop.git";

/// Starts the remote, and waits until it listens. The gate takes `session.invalid` to the session's own ports.
const START_REMOTE: &str = concat!("(python3 - ~ 80 2>&1 <<'END' &\n", include_str!("remote.py"), "END\n) | head -1");

/// One call of the agent's.
struct Step {
    narration: &'static str,
    approval_mode: &'static str,
    work: Work,
}

enum Work {
    Command(&'static str),
    Patch(&'static str),
    StartRemote,
}

const STEPS: [Step; 7] = [
    Step {
        narration: "It looks around. Reading needs no approval.",
        approval_mode: "on_request",
        work: Work::Command("ls && cat total.sh"),
    },
    Step {
        narration: "It runs the test, which could change files. Try approving it for the session.",
        approval_mode: "on_request",
        work: Work::Command("sh test.sh"),
    },
    Step {
        narration: "It fixes the bug. A patch inside the workspace needs no approval.",
        approval_mode: "on_request",
        work: Work::Patch(FIX),
    },
    Step {
        narration: "It runs the test again, which asks only if you approved it just once.",
        approval_mode: "on_request",
        work: Work::Command("sh test.sh"),
    },
    Step {
        narration: "It rewords a comment. In the mode on_change, you are shown the diff that the command would make.",
        approval_mode: "on_change",
        work: Work::Command("sed -i 's/order costs/order costs, at its quantities/' total.sh"),
    },
    Step {
        narration: "From here on commands run unasked, as in the coding profile. It starts a stand-in for your forge.",
        approval_mode: "on_escalation",
        work: Work::StartRemote,
    },
    Step {
        narration: "It pushes the fix. You are asked about the new host, and then shown the commit that would leave.",
        approval_mode: "on_escalation",
        work: Work::Command("git commit -qam 'Count the quantities in the total' && git push origin HEAD:fix-total"),
    },
];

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
    let session = agent
        .post(
            "sessions",
            &json!({"name": "Demo: fix the order total", "approval_mode": STEPS[0].approval_mode, "setup": SETUP}),
        )
        .await?;
    let session = text(&session["id"]);
    for (name, content) in PROJECT {
        agent.send(agent.request(Method::PUT, &format!("sessions/{session}/files/{name}")).body(content)).await?;
    }
    print_line("A scripted agent is fixing a failing test. You are its reviewer.")?;
    let played = play_steps(agent, session).await;
    // This ends the remote, which would keep the session awake.
    let stopped = agent.post(&format!("sessions/{session}/stop"), &json!({})).await;
    played.and(stopped)?;
    print_line(format!(
        "\nThe console has the session's history and diff; `tollgate session delete {session}` removes it."
    ))
}

async fn play_steps(agent: &Remote, session: &str) -> anyhow::Result<()> {
    let mut mode = STEPS[0].approval_mode;
    for Step { narration, approval_mode, work } in STEPS {
        if approval_mode != mode {
            mode = approval_mode;
            let change = agent.request(Method::PATCH, &format!("sessions/{session}"));
            agent.send(change.json(&json!({"approval_mode": mode}))).await?;
        }
        let (shown, tool, arguments) = match work {
            Work::Command(line) => (line, "shell_command", json!({"command": line})),
            Work::Patch(patch) => (patch, "apply_patch", json!({"input": patch})),
            Work::StartRemote => ("python3 remote.py &", "shell_command", json!({"command": START_REMOTE})),
        };
        print_line(format!("\n# {narration}\n{shown}"))?;
        let call = agent.call(session, tool, arguments).await?;
        print_line(outcome(&call).trim_end())?;
        if matches!(text(&call["status"]), "rejected" | "cancelled") {
            return print_line("\nThat text is what a model would be told. The agent stops here.");
        }
        ensure!(call["status"] == "completed", "the call ended as {}", call["status"]);
    }
    Ok(())
}

/// What a command printed, or else what the model is told.
fn outcome(call: &Value) -> String {
    match call["result"]["stdout"].as_str() {
        Some(stdout) => format!("{stdout}{}", text(&call["result"]["stderr"])),
        None => text(&call["item"]["output"]).to_owned(),
    }
}

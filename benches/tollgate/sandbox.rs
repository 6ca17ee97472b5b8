//! What the sandbox costs real work: the same jobs inside a cell and outside.

use tokio::process::Command;
use tollgate_testkit::{host_dir, json, run as run_outside};

use crate::measure::{Scale, Table, middle, server, timed};

const COMPILE: &str = "make -s -B -j2";
const OPEN_FILES: &str = "find /usr/include -type f -exec cat {} + >/dev/null";

fn source(unit: usize) -> String {
    let function = |n| {
        format!(
            "int f{unit}_{n}(char *s) {{ int t = 0; while (*s) t += strlen(s++) * {n}; return printf(\"%d\", t); }}\n"
        )
    };
    format!(
        "#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\n{}",
        (0..60).map(function).collect::<String>()
    )
}

pub async fn run(scale: Scale) -> anyhow::Result<()> {
    let (units, rounds) = scale.pick((24, 15), (2, 1));
    let (app, outside) = (server().await, host_dir());
    let session = app.session(json!({"approval_mode": "never"})).await;
    let makefile = "CFLAGS = -O2\nall.a: $(patsubst %.c,%.o,$(wildcard *.c))\n\tar rcs $@ $^\n";
    for (name, text) in
        (0..units).map(|unit| (format!("u{unit}.c"), source(unit))).chain([("Makefile".into(), makefile.into())])
    {
        std::fs::write(outside.join(&name), &text)?;
        session.write(&name, text).await;
    }
    let path = session.stdout("printf %s \"$PATH\"").await;

    let mut table = Table::new("Work inside a cell");
    for (label, script) in
        [(format!("Compile {units} C files"), COMPILE), ("Read every system header".into(), OPEN_FILES)]
    {
        let (mut inside, mut bare) = (Vec::new(), Vec::new());
        // In turns, so that a drift in the machine's speed falls on both.
        for _ in 0..rounds {
            inside.push(timed(session.stdout(script)).await);
            let mut command = Command::new("bash");
            command.args(["-c", script]).current_dir(&outside).env_clear().env("PATH", &path).env("LANG", "C.UTF-8");
            bare.push(timed(run_outside(&mut command)).await);
        }
        table.time(label, middle(inside), "outside", middle(bare));
    }
    table.print();
    Ok(())
}

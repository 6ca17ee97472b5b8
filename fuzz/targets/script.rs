//! Any script gets a verdict, whose parts point into its text.
#![no_main]

use tollgate_policy::{AskForApproval, CommandGrants, Context, Script, check, intercept_patch};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let as_script = ["bash", "-lc", text].map(String::from).to_vec();
    let as_argv = text.split(' ').map(String::from).collect();
    for argv in [as_script, as_argv] {
        let script = Script::parse(&argv);
        let grants = CommandGrants::default();
        let context = Context {
            mode: AskForApproval::OnRequest,
            rules: &[],
            grants: &grants,
            cwd: "/",
            interactive: false,
            prefix_rule: None,
        };
        for part in check(&script, &context).parts {
            assert!(script.text().get(part.span).is_some());
        }
        intercept_patch(&argv);
    }
});

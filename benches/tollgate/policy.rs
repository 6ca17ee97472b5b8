//! The time a verdict takes, by the number of rules and grants and by the length of the script.

use std::{hint::black_box, time::Duration};

use anyhow::ensure;
use tollgate_policy::{
    AskForApproval, CommandGrant, CommandGrants, Context, Decision, ExecApprovalRequirement, Origin, Rule, RuleSet,
    Script, check,
};

use crate::measure::{Scale, Table, median};

const USUAL: [&str; 3] = ["make test", "rg -n needle src | head", "cd sub && CI=1 make test 2>&1 | tail -5"];

struct Policy {
    rules: RuleSet,
    grants: CommandGrants,
}

impl Policy {
    /// An allow rule for `make test`, among `others` rules and grants that share its programs.
    fn new(others: usize) -> anyhow::Result<Self> {
        let prefix = |n: usize| vec![["make", "rg", "git", "tail"][n % 4].to_owned(), format!("word{n}")];
        let decisions = [Decision::Allow, Decision::Prompt, Decision::Forbidden];
        let rules = (0..others).map(|n| Rule::new(prefix(n), decisions[n % 3]));
        let rules = rules.chain([Rule::new(vec!["make".into(), "test".into()], Decision::Allow)]);
        Ok(Self {
            rules: RuleSet::numbered(Origin::Config, rules.collect::<Result<Vec<_>, _>>()?),
            grants: (0..others).map(|n| (n.to_string(), CommandGrant::Prefix { prefix: prefix(n) })).collect(),
        })
    }

    /// Parsing and judging together.
    async fn time(&self, script: &str, runs: usize) -> anyhow::Result<Duration> {
        let argv = ["bash", "-lc", script].map(String::from);
        let (mode, rules) = (AskForApproval::OnRequest, &[&self.rules]);
        let context =
            Context { mode, rules, grants: &self.grants, cwd: "/workspace", interactive: false, prefix_rule: None };
        let verdict = || check(&Script::parse(black_box(&argv)), &context);
        ensure!(verdict().requirement == ExecApprovalRequirement::Skip, "{script:.80} is not covered");
        Ok(median(runs, async || black_box(verdict())).await)
    }
}

pub async fn run(scale: Scale) -> anyhow::Result<()> {
    let (few, many) = (Policy::new(0)?, Policy::new(1000)?);
    let mut table = Table::new("A verdict, with 1,000 rules and 1,000 grants");
    let mut row = |label: String, ours: Duration, baseline_label: &str, baseline: Duration| {
        let micros = |time: Duration| format!("{:.1} µs", time.as_secs_f64() * 1e6);
        let ratio = format!("{:.2}×", ours.div_duration_f64(baseline));
        table.row(label, micros(ours), format!("{} ({baseline_label})", micros(baseline)), ratio);
    };
    let runs = scale.pick(5000, 10);
    for script in USUAL {
        let label = format!("`{}`", script.replace('|', "\\|"));
        row(label, many.time(script, runs).await?, "one rule", few.time(script, runs).await?);
    }
    let per_line = async |lines: u32| {
        let script = format!("{}\n", USUAL[2]).repeat(lines as usize);
        anyhow::Ok(many.time(&script, scale.pick(15, 1)).await? / lines)
    };
    let short = per_line(10).await?;
    for lines in scale.pick([50, 500, 5000], [20, 40, 80]) {
        row(format!("each line of {lines}"), per_line(lines).await?, "each line of 10", short);
    }
    table.print();
    Ok(())
}

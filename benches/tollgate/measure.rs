//! Timing, and the Markdown tables that figures are printed in.

use std::time::{Duration, Instant};

use tollgate_testkit::TestApp;

#[derive(Clone, Copy)]
pub enum Scale {
    Full,
    /// Only shows that the benchmark runs.
    Quick,
}

impl Scale {
    pub fn pick<T>(self, full: T, quick: T) -> T {
        match self {
            Self::Full => full,
            Self::Quick => quick,
        }
    }
}

/// A server with default settings, on its own durable cluster.
pub async fn server() -> TestApp {
    TestApp::builder().private_cluster().start().await
}

pub async fn timed(work: impl Future) -> Duration {
    let started = Instant::now();
    work.await;
    started.elapsed()
}

/// The median of `runs` runs, after a tenth as many to warm up.
pub async fn median<T>(runs: usize, mut work: impl AsyncFnMut() -> T) -> Duration {
    let mut samples = Vec::new();
    for _ in 0..runs + runs / 10 {
        samples.push(timed(work()).await);
    }
    middle(samples.split_off(runs / 10))
}

/// The medians of two kinds of work that take turns, so that a change in the machine's speed falls on both alike.
pub async fn in_turns<A, B>(
    runs: usize,
    mut first: impl AsyncFnMut() -> A,
    mut second: impl AsyncFnMut() -> B,
) -> (Duration, Duration) {
    let (mut firsts, mut seconds) = (Vec::new(), Vec::new());
    for _ in 0..runs {
        firsts.push(timed(first()).await);
        seconds.push(timed(second()).await);
    }
    (middle(firsts), middle(seconds))
}

pub fn middle(mut samples: Vec<Duration>) -> Duration {
    samples.sort();
    samples[samples.len() / 2]
}

pub fn millis(time: Duration) -> String {
    format!("{:.2} ms", time.as_secs_f64() * 1e3)
}

pub struct Table {
    title: String,
    rows: Vec<[String; 4]>,
}

impl Table {
    pub fn new(title: impl ToString) -> Self {
        Self { title: title.to_string(), rows: vec![["Work", "Tollgate", "Baseline", "Ratio"].map(String::from)] }
    }

    /// A time of ours, as a multiple of the baseline's.
    pub fn time(&mut self, label: impl ToString, ours: Duration, baseline_label: impl ToString, baseline: Duration) {
        let baseline_text = format!("{} ({})", millis(baseline), baseline_label.to_string());
        self.row(label, millis(ours), baseline_text, format!("{:.2}×", ours.div_duration_f64(baseline)));
    }

    pub fn row(&mut self, label: impl ToString, ours: impl ToString, baseline: impl ToString, ratio: impl ToString) {
        self.rows.push([label.to_string(), ours.to_string(), baseline.to_string(), ratio.to_string()]);
    }

    pub fn print(&self) {
        let widths = [0, 1, 2, 3].map(|at| self.rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
        let rule = widths.map(|width| "-".repeat(width));
        println!("\n## {}\n", self.title);
        for row in self.rows[..1].iter().chain([&rule]).chain(&self.rows[1..]) {
            let cells: Vec<String> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
            println!("| {} |", cells.join(" | "));
        }
    }
}

//! `cargo bench [-- AREA... [--quick]]` prints each figure beside a baseline from the same run.

mod agents;
mod audit;
mod calls;
mod console;
mod distance;
mod effects;
mod executor;
mod fairness;
mod images;
mod interfaces;
mod mcp;
mod measure;
mod network;
mod peers;
mod policy;
mod previews;
mod pushes;
mod sandbox;
mod scale;
mod snapshots;
mod storage;
mod task;
mod tools;
mod wire;

use futures_util::future::LocalBoxFuture;
use measure::Scale;

type Area = fn(Scale) -> LocalBoxFuture<'static, anyhow::Result<()>>;

const AREAS: &[(&str, Area)] = &[
    ("task", |scale| Box::pin(task::run(scale))),
    ("distance", |scale| Box::pin(distance::run(scale))),
    ("calls", |scale| Box::pin(calls::run(scale))),
    ("scale", |scale| Box::pin(scale::run(scale))),
    ("storage", |scale| Box::pin(storage::run(scale))),
    ("fairness", |scale| Box::pin(fairness::run(scale))),
    ("tools", |scale| Box::pin(tools::run(scale))),
    ("agents", |scale| Box::pin(agents::run(scale))),
    ("interfaces", |scale| Box::pin(interfaces::run(scale))),
    ("policy", |scale| Box::pin(policy::run(scale))),
    ("network", |scale| Box::pin(network::run(scale))),
    ("pushes", |scale| Box::pin(pushes::run(scale))),
    ("sandbox", |scale| Box::pin(sandbox::run(scale))),
    ("images", |scale| Box::pin(images::run(scale))),
    ("previews", |scale| Box::pin(previews::run(scale))),
    ("mcp", |scale| Box::pin(mcp::run(scale))),
    ("effects", |scale| Box::pin(effects::run(scale))),
    ("snapshots", |scale| Box::pin(snapshots::run(scale))),
    ("console", |scale| Box::pin(console::run(scale))),
    ("audit", |scale| Box::pin(audit::run(scale))),
];

/// One thread, so that the client takes as little as it can from the server that it measures.
#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let (flags, chosen): (Vec<String>, Vec<String>) = std::env::args().skip(1).partition(|arg| arg.starts_with('-'));
    let scale = if flags.iter().any(|flag| flag == "--quick") { Scale::Quick } else { Scale::Full };
    let names: Vec<_> = AREAS.iter().map(|(name, _)| *name).collect();
    for name in &chosen {
        anyhow::ensure!(names.contains(&name.as_str()), "there is no area {name}: choose from {}", names.join(", "));
    }
    for &(name, run) in AREAS {
        if chosen.is_empty() || chosen.iter().any(|wanted| wanted == name) {
            run(scale).await?;
        }
    }
    Ok(())
}

//! Benchmarks of the tools area.

pub async fn run(_: crate::measure::Scale) -> anyhow::Result<()> {
    Ok(())
}

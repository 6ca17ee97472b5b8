//! Benchmarks of the mcp area.

pub async fn run(_: crate::measure::Scale) -> anyhow::Result<()> {
    Ok(())
}

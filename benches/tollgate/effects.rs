//! Benchmarks of the effects area.

pub async fn run(_: crate::measure::Scale) -> anyhow::Result<()> {
    Ok(())
}

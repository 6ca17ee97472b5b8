//! Benchmarks of the console area.

pub async fn run(_: crate::measure::Scale) -> anyhow::Result<()> {
    Ok(())
}

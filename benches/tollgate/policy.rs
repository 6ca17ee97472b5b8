//! Benchmarks of the policy area.

pub async fn run(_: crate::measure::Scale) -> anyhow::Result<()> {
    Ok(())
}

//! What teams hold of each pool, over the whole installation.

use tollgate_model::{
    Result, Scope, TeamName,
    config::quota::{Level, Pool, PoolUse, TeamUse},
};

use super::Node;

impl Node {
    /// The use of each team in `scope`. A pool that is counted on each node shows the node where most is held.
    pub async fn usage(&self, scope: &Scope) -> Result<Vec<(TeamName, TeamUse)>> {
        let mut teams = self.config.get().team_names();
        teams.retain(|team| scope.has(team));
        let own_id = self.cluster.orchestrator.as_ref().map(|here| here.worker.lease.holder.id);
        let (others, holdings) = tokio::try_join!(self.store.pool_use(own_id), self.store.holdings(&teams, None))?;
        let of_team = |team: &TeamName| {
            let mut here = self.quotas.use_by(team);
            if own_id.is_none() {
                here.retain(|pool, _| matches!(pool, Pool::Streams | Pool::Connections | Pool::BufferMb));
            }
            let nodes: Vec<&TeamUse> = others.iter().filter_map(|node| node.get(team)).chain([&here]).collect();
            let holdings = || holdings.iter().filter(|it| it.team == *team);
            let of_pool = |&pool: &Pool| {
                let on_nodes = || nodes.iter().filter_map(|node| node.get(&pool).copied());
                let stored = |amount: i64| PoolUse {
                    used: amount.cast_unsigned().div_ceil(pool.unit()),
                    limit: on_nodes().map(|it| it.limit).sum(),
                };
                let found = match pool {
                    Pool::Sessions => stored(holdings().map(|it| it.sessions).sum()),
                    Pool::DiskMb => stored(holdings().map(|it| it.bytes).sum()),
                    _ => on_nodes().max_by_key(|it| it.used).unwrap_or_default(),
                };
                (
                    pool,
                    PoolUse { limit: self.config.get().quota(team, Level::Team, pool).unwrap_or(found.limit), ..found },
                )
            };
            (team.clone(), Pool::ALL.iter().map(of_pool).collect())
        };
        Ok(teams.iter().map(of_team).collect())
    }
}

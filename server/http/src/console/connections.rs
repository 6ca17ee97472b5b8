//! A session's connections, added up by host, by how they ended and by who decided.

use std::collections::HashMap;

use askama::Template;
use tollgate_model::{
    Approval, Call, Decider, EventData, Result, SessionId, Time,
    events::{NetworkConnection, NetworkTotals},
    network::{ConnectionResult, ConnectionTotal},
};

use super::{
    text,
    why::{Sources, Why},
};
use crate::api::App;

const LISTED: usize = 200;

/// Connections that ended alike.
struct Sum {
    total: ConnectionTotal,
    reason: Option<String>,
    by: Option<Decider>,
    why: Option<Why>,
}

impl Sum {
    fn look(&self) -> (&'static str, &'static str) {
        match self.total.verdict {
            ConnectionResult::Allowed => ("allow", "allowed"),
            ConnectionResult::Denied => ("deny", "refused"),
            ConnectionResult::Unreachable => ("pending", "unreachable"),
            ConnectionResult::Abandoned => ("plain", "abandoned"),
        }
    }
}

/// Those that did not get through come first.
#[derive(Template)]
#[template(path = "session/connections.html")]
pub struct Connections {
    session: SessionId,
    sums: Vec<Sum>,
    /// How many further sums there are.
    unlisted: usize,
}

impl Connections {
    /// All of a session's connections, or those of one call with its questions.
    pub async fn of(app: &App, session: SessionId, call: Option<&Call>, approvals: &[Approval]) -> Result<Self> {
        let (mut sums, mut places) = (Vec::<Sum>::new(), HashMap::new());
        let mut add = |total: ConnectionTotal, reason, by: Option<Decider>| {
            let deciders = by.as_ref().map(|by| (by.id.clone(), by.why.clone()));
            let key = (total.host_key.clone(), total.verdict.as_str(), deciders);
            let place = *places.entry(key).or_insert(sums.len());
            match sums.get_mut(place) {
                Some(Sum { total: sum, .. }) => {
                    sum.connections += total.connections;
                    sum.bytes_sent += total.bytes_sent;
                    sum.bytes_received += total.bytes_received;
                }
                None => sums.push(Sum { total, reason, by, why: None }),
            }
        };
        let since = call.map_or(Time::UNIX_EPOCH, |call| call.created_at - chrono::TimeDelta::minutes(1));
        let kinds = [NetworkConnection::KIND, NetworkTotals::KIND];
        let read = app.store.read_events(session, &kinds, since, |event| {
            if let Some(one) = event.read::<NetworkConnection>()?
                && call.is_none_or(|call| one.call.call == Some(call.id))
            {
                let NetworkConnection { verdict, host_key, bytes_sent, bytes_received, .. } = one;
                let total =
                    ConnectionTotal { verdict, host_key: Some(host_key), connections: 1, bytes_sent, bytes_received };
                add(total, one.reason, one.decided_by);
            }
            if let (Some(NetworkTotals { totals }), None) = (event.read()?, call) {
                totals.into_iter().for_each(|total| add(total, None, None));
            }
            Ok(())
        });
        read.await?;
        sums.sort_by_key(|sum| sum.total.verdict == ConnectionResult::Allowed);
        let unlisted = sums.len().saturating_sub(LISTED);
        sums.truncate(LISTED);
        let deciders: Vec<_> = sums.iter().filter_map(|sum| sum.by.as_ref()).collect();
        let sources = Sources::of(app, session, &deciders, approvals).await?;
        for sum in &mut sums {
            sum.why = sum.by.as_ref().map(|by| sources.why(sum.total.verdict != ConnectionResult::Denied, by));
        }
        Ok(Self { session, sums, unlisted })
    }

    pub fn is_empty(&self) -> bool {
        self.sums.is_empty()
    }

    /// Who let the connections through that got through.
    pub fn allowed_by(&self) -> impl Iterator<Item = Decider> {
        let allowed = self.sums.iter().filter(|sum| sum.total.verdict == ConnectionResult::Allowed);
        allowed.filter_map(|sum| sum.by.clone())
    }
}

//! Tries a rule on past commands and connections, with the code that decides real ones.

use std::collections::{BTreeMap, HashMap};

use tollgate_core::approvals::{
    grants::GrantSet,
    team::TeamRules,
    trial::{Circumstances, Fate},
};
use tollgate_model::{DeciderKind, Error, Result, RuleBody, RuleId, Scope, TeamName, TeamRule};
use tollgate_policy::Token;

use super::text;
use crate::api::App;

const CALLS: i64 = 10_000;
const DISTINCT_COMMANDS: i64 = 500;
const CONNECTIONS: i64 = 5000;
const PUSHES: i64 = 5000;
const SHOWN: usize = 30;

/// A past command or host that a rule would have treated differently.
pub struct Change {
    pub subject: String,
    pub before: Fate,
    pub after: Fate,
    pub count: i64,
    /// How many of them a reviewer denied.
    pub denied: i64,
}

/// What a rule would have changed among past calls, or among past connections.
pub struct Replay {
    pub noun: &'static str,
    pub among: String,
    pub changed: i64,
    pub changes: Vec<Change>,
}

/// Each team's rules as they are, and as they would be.
type Alternatives = HashMap<TeamName, [TeamRules; 2]>;

/// The rules that bind a team, except for the one that is `left_out`.
pub fn rules_of(team: &TeamName, rules: &[TeamRule], left_out: Option<RuleId>) -> Vec<(RuleId, RuleBody)> {
    let binds = |rule: &&TeamRule| rule.team.as_ref().is_none_or(|own| own == team) && Some(rule.id) != left_out;
    rules.iter().filter(binds).map(|rule| (rule.id, rule.rule.clone())).collect()
}

/// The programs that a rule's prefix can start with. A rule for hosts has none.
fn programs(body: &RuleBody) -> &[String] {
    let RuleBody::Command { rule } = body else { return &[] };
    match rule.prefix.first() {
        Some(Token::Word(word)) => std::slice::from_ref(word),
        Some(Token::AnyOf(words)) => words,
        None => &[],
    }
}

/// Adds up the changes that read the same. Those that a reviewer denied come first.
fn summed(noun: &'static str, among: String, all: impl IntoIterator<Item = Change>) -> Replay {
    let mut sums = BTreeMap::<_, (i64, i64)>::new();
    for change in all.into_iter().filter(|change| change.before != change.after) {
        let sum = sums.entry((change.subject, change.before, change.after)).or_default();
        *sum = (sum.0 + change.count, sum.1 + change.denied);
    }
    let changed = sums.values().map(|sum| sum.0).sum();
    let mut sums = Vec::from_iter(sums);
    sums.sort_by_key(|(_, (count, denied))| (-denied, -count));
    let change = |((subject, before, after), (count, denied)): ((String, _, _), _)| Change {
        subject: text::shortened(&subject, 400),
        before,
        after,
        count,
        denied,
    };
    Replay { noun, among, changed, changes: sums.into_iter().take(SHOWN).map(change).collect() }
}

async fn commands(app: &App, scope: &Scope, programs: &[&str], teams: Alternatives) -> Result<Replay> {
    let past = app.store.past_commands(scope, programs, CALLS, DISTINCT_COMMANDS).await?;
    let mut among = format!("the last {}", text::counted(CALLS, "call"));
    if past.len() as i64 == DISTINCT_COMMANDS {
        among = format!("the {DISTINCT_COMMANDS} commonest such commands of {among}");
    }
    let ids: Vec<_> = past.iter().flat_map(|command| command.grants.iter().copied()).collect();
    let grants: HashMap<_, _> = app.store.grants_among(&ids).await?.into_iter().map(|it| (it.id, it)).collect();
    let config = app.config.get();
    let judge_all = move || {
        let changes = past.into_iter().filter_map(|command| {
            let (action, mode, settings) = command.read()?;
            let grants: GrantSet = command.grants.iter().filter_map(|id| grants.get(id).cloned()).collect();
            let then = Circumstances { config: &config, settings: &settings, mode, grants: &grants };
            let [before, after] = teams.get(&command.team)?.each_ref().map(|rules| then.command(rules, &action));
            Some(Change { subject: action.command_line, before, after, count: command.calls, denied: command.denied })
        });
        summed("call", among, changes)
    };
    tokio::task::spawn_blocking(judge_all).await.map_err(Error::internal)
}

async fn connections(app: &App, scope: &Scope, teams: &Alternatives) -> Result<Replay> {
    let past = app.store.past_connections(scope, CONNECTIONS).await?;
    let ids: Vec<_> = past.iter().map(|(session, _)| *session).collect();
    let sessions = app.store.sessions_on_record(scope, &ids).await?;
    let sessions: HashMap<_, _> = sessions.into_iter().map(|session| (session.id, session)).collect();
    let (config, grants) = (app.config.get(), GrantSet::default());
    let changes = past.iter().filter_map(|(session, connection)| {
        let session = sessions.get(session)?;
        let then = Circumstances {
            config: &config,
            settings: &session.settings,
            mode: session.approval_mode,
            grants: &grants,
        };
        let [before, after] = teams.get(&session.team)?.each_ref().map(|rules| then.connection(rules, connection));
        let is_by_person = connection.decided_by.as_ref().is_some_and(|by| by.kind == DeciderKind::Reviewer);
        let denied = i64::from(is_by_person && connection.basis.is_none());
        Some(Change { subject: connection.host_key.to_string(), before, after, count: 1, denied })
    });
    Ok(summed("connection", format!("the last {}", text::counted(CONNECTIONS, "connection")), changes))
}

async fn pushes(app: &App, scope: &Scope, teams: &Alternatives) -> Result<Replay> {
    let past = app.store.past_pushes(scope, PUSHES).await?;
    let ids: Vec<_> = past.iter().map(|push| push.session_id).collect();
    let sessions = app.store.sessions_on_record(scope, &ids).await?;
    let (config, grants) = (app.config.get(), GrantSet::default());
    let changes = past.iter().filter_map(|past| {
        let session = sessions.iter().find(|session| session.id == past.session_id)?;
        let then = Circumstances {
            config: &config,
            settings: &session.settings,
            mode: session.approval_mode,
            grants: &grants,
        };
        let [before, after] = teams.get(&session.team)?.each_ref().map(|rules| then.push(rules, past));
        let refs: Vec<_> = past.push.refs.iter().map(|(name, change)| format!("{} {name}", change.verb())).collect();
        let subject = format!("{}: {}", past.push.repository, refs.join(", "));
        Some(Change { subject, before, after, count: 1, denied: past.denied_by_reviewer.into() })
    });
    Ok(summed("push attempt", format!("the last {}", text::grouped(PUSHES)), changes))
}

/// Tries `body` in place of the rule that it `replaces`. If one is for commands and one for hosts, it tries both.
pub async fn replay(
    app: &App,
    scope: &Scope,
    rules: &[TeamRule],
    replaces: Option<&TeamRule>,
    body: &RuleBody,
) -> Result<Vec<Replay>> {
    let mut teams = Alternatives::new();
    for team in app.config.get().team_names().into_iter().filter(|team| scope.has(team)) {
        let mut new = rules_of(&team, rules, replaces.map(|rule| rule.id));
        new.push((RuleId::generate(), body.clone()));
        let old = rules_of(&team, rules, None);
        teams.insert(team, [TeamRules::of(old), TeamRules::of(new)]);
    }
    let involved: Vec<&RuleBody> = replaces.map(|rule| &rule.rule).into_iter().chain([body]).collect();
    let programs: Vec<&str> = involved.iter().flat_map(|body| programs(body)).map(String::as_str).collect();
    let mut replays = Vec::new();
    if involved.iter().any(|body| matches!(body, RuleBody::Host { .. })) {
        replays.push(connections(app, scope, &teams).await?);
    }
    if involved.iter().any(|body| matches!(body, RuleBody::Push { .. })) {
        replays.push(pushes(app, scope, &teams).await?);
    }
    if !programs.is_empty() {
        replays.push(commands(app, scope, &programs, teams).await?);
    }
    Ok(replays)
}

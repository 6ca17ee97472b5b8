//! Teams, tokens and people from a terminal.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Method;
use serde_json::{Value, json};
use uuid::Uuid;

use super::remote_client::{Remote, in_team, print_line, text};

#[derive(clap::Subcommand)]
pub enum TokenAction {
    /// Make a token and print it
    New {
        /// Whose it is, as the log will show it
        name: String,
        /// agent, observer, reviewer or admin
        #[arg(long, default_value = "agent")]
        role: String,
        /// Its team [default: yours]
        #[arg(long)]
        team: Option<String>,
        /// The only profile that its sessions may use
        #[arg(long)]
        profile: Option<String>,
        /// Take over the sessions of the earlier token that has this principal
        #[arg(long)]
        principal: Option<String>,
        /// Let it expire after this many days
        #[arg(long, value_name = "DAYS", value_parser = clap::value_parser!(u32).range(1..=36_500))]
        expires_in_days: Option<u32>,
    },
    /// List tokens: id, prefix, team, role, state, last use, principal and name
    List {
        /// Only this team's
        #[arg(long)]
        team: Option<String>,
    },
    /// Revoke a token
    Revoke {
        /// As `tollgate token list` shows it
        id: Uuid,
    },
}

#[derive(clap::Subcommand)]
pub enum PeopleAction {
    /// List people: principal, roles and name
    List {
        /// Only this team's
        #[arg(long)]
        team: Option<String>,
    },
    /// Print a one-time link that signs a person in to the console
    Invite {
        /// Whose it is, as the log will show it
        name: String,
        /// observer, reviewer or admin
        #[arg(long, default_value = "reviewer")]
        role: String,
        /// Their team [default: yours]
        #[arg(long)]
        team: Option<String>,
    },
    /// End all of a person's links, browsers and tokens, and take back their votes
    Remove {
        /// As `tollgate people list` shows it
        principal: String,
        /// Only from this team [default: all that you administer]
        #[arg(long)]
        team: Option<String>,
    },
}

pub async fn teams(remote: &Remote) -> anyhow::Result<()> {
    remote.each("teams", |team| print_line(format!("{}\t{}", text(&team["name"]), text(&team["role"])))).await
}

pub async fn quotas(remote: &Remote) -> anyhow::Result<()> {
    let print = |team: &Value| {
        team["quota"].as_object().into_iter().flat_map(|pools| pools.keys()).try_for_each(|pool| {
            print_line(format!("{}\t{pool}\t{}\t{}", text(&team["name"]), team["usage"][pool], team["quota"][pool]))
        })
    };
    remote.each("teams", print).await
}

pub async fn tokens(remote: &Remote, action: TokenAction) -> anyhow::Result<()> {
    match action {
        TokenAction::New { name, role, team, profile, principal, expires_in_days } => {
            let request = json!({
                "name": name, "role": role, "team": team, "profile": profile, "principal": principal,
                "expires_in_seconds": expires_in_days.map(|days| days * 86_400),
            });
            print_line(text(&remote.post("tokens", &request).await?["token"]))
        }
        TokenAction::List { team } => {
            remote.each(&in_team("tokens", team), |token| print_line(token_line(token))).await
        }
        TokenAction::Revoke { id } => remote.delete(&format!("tokens/{id}")).await,
    }
}

fn token_line(token: &Value) -> String {
    let state = match (token["revoked_at"].as_str(), token["expires_at"].as_str()) {
        (Some(_), _) => "revoked".to_owned(),
        (None, Some(at)) => format!("until {at}"),
        (None, None) => "live".to_owned(),
    };
    let cell = |key: &str| token[key].as_str().unwrap_or("-");
    [
        cell("id"),
        cell("prefix"),
        cell("team"),
        cell("role"),
        &state,
        cell("last_used_at"),
        cell("principal"),
        cell("name"),
    ]
    .join("\t")
}

pub async fn people(remote: &Remote, action: PeopleAction) -> anyhow::Result<()> {
    match action {
        PeopleAction::List { team } => {
            let show = |person: &Value| {
                let roles: Vec<&str> = person["roles"].as_array().into_iter().flatten().map(text).collect();
                print_line([text(&person["principal"]), &roles.join(","), text(&person["name"])].join("\t"))
            };
            remote.each(&in_team("people", team), show).await
        }
        PeopleAction::Invite { name, role, team } => {
            print_line(text(&remote.post("sign-ins", &json!({"name": name, "role": role, "team": team})).await?["url"]))
        }
        PeopleAction::Remove { principal, team } => {
            let path = in_team(&format!("people/{}", utf8_percent_encode(&principal, NON_ALPHANUMERIC)), team);
            let ended = remote.send(remote.request(Method::DELETE, &path)).await?;
            let (sign_ins, tokens, votes) = (&ended["sign_ins"], &ended["tokens"], &ended["votes"]);
            print_line(format!(
                "Removed. Sign-ins ended: {sign_ins}. Tokens revoked: {tokens}. Votes taken back: {votes}."
            ))?;
            for token in ended["tokens_they_made"].as_array().into_iter().flatten() {
                print_line(format!("Rotate this token, which they made: {}", token_line(token)))?;
            }
            Ok(())
        }
    }
}

//! The `[console]` table: sign-in and notifications.

use std::{collections::BTreeMap, fmt, num::NonZeroU16};

use openidconnect::IssuerUrl;
use serde::Deserialize;
use url::Url;

use crate::{Role, events};

/// Signing in to the console. See `docs/console.md`.
#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ConsoleConfig {
    /// How long a browser stays signed in. A change applies only to new sign-ins.
    pub sign_in_hours: NonZeroU16,
    /// How long a one-time link works.
    pub link_hours: NonZeroU16,
    pub oidc: Option<OidcConfig>,
    pub webhooks: BTreeMap<String, WebhookConfig>,
}

impl Default for ConsoleConfig {
    fn default() -> Self {
        let hours = |count: u16| NonZeroU16::MIN.saturating_add(count - 1);
        Self { sign_in_hours: hours(7 * 24), link_hours: hours(24), oidc: None, webhooks: BTreeMap::new() }
    }
}

/// The value of an environment variable that the configuration names.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct FromEnv(pub String);

impl TryFrom<String> for FromEnv {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        Ok(Self(super::variable(&name)?.trim().to_owned()))
    }
}

impl fmt::Debug for FromEnv {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(secret)")
    }
}

/// Single sign-on through an OpenID Connect provider, by the authorization code flow with PKCE. `docs/sign-in.md` has
/// an example for each common provider.
///
/// Claims come from the ID token, or else from the user-info endpoint. If that endpoint fails, a person whose ID token
/// gives a role still gets in, and anyone else is told of the failure. Keycloak's roles are read from the access token,
/// once its signature, subject and client have been checked. Above 200 groups Entra leaves them all out, and Tollgate
/// then asks Microsoft Graph, which needs the scope `User.Read` and lists up to 11,000.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OidcConfig {
    /// The provider's issuer, exactly as it writes it, with its final slash if it has one.
    pub issuer: IssuerUrl,
    /// The id that the provider gave this application.
    pub client_id: String,
    /// The variable that holds the client's secret. Without it Tollgate is a public client. The secret is sent as
    /// `client_secret_basic`, or as `client_secret_post` if the provider offers only that or refuses the first.
    #[serde(rename = "client_secret_env")]
    pub client_secret: Option<FromEnv>,
    /// The scopes to ask for besides `openid`, `profile` and `email`.
    #[serde(default)]
    pub scopes: Vec<String>,
    /// The claim whose values count as a person's groups, or a list of claims whose values are pooled. It is `groups`
    /// unless given, and dots lead into objects. `sub`, `hd`, and groups or roles that the provider assigns always
    /// count. `email` and `phone_number` count only if the provider sends `email_verified` or `phone_number_verified`
    /// as true, which Entra does not. `name`, `preferred_username`, `address`, the other standard profile claims and
    /// `user_metadata` never count, since people fill them in themselves. Do not list `email` beside a claim in which
    /// people can name their own groups.
    #[serde(default)]
    pub groups_claim: ClaimNames,
    /// The audiences that an ID token may have besides `client_id`, when it does not name this client in `azp`.
    #[serde(default)]
    pub other_audiences: Vec<String>,
    /// The groups that give a role in the team `default`. Its `admin`s run the whole installation.
    #[serde(default)]
    pub roles: RoleGroups,
}

/// The names of one or more claims. A name may be a path, such as `realm_access.roles`.
#[derive(Debug, Deserialize)]
#[serde(try_from = "OneOrMore")]
pub struct ClaimNames(pub Vec<String>);

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected the name of a claim, or a list of names")]
enum OneOrMore {
    One(String),
    More(Vec<String>),
}

impl Default for ClaimNames {
    fn default() -> Self {
        Self(vec!["groups".into()])
    }
}

impl TryFrom<OneOrMore> for ClaimNames {
    type Error = &'static str;

    fn try_from(given: OneOrMore) -> Result<Self, Self::Error> {
        match given {
            OneOrMore::One(name) => Ok(Self(vec![name])),
            OneOrMore::More(names) if names.is_empty() => Err("name at least one claim"),
            OneOrMore::More(names) => Ok(Self(names)),
        }
    }
}

/// A person gets the highest role that their groups give, from their next sign-in. Someone with no role in any team is
/// refused.
#[derive(Debug, Default, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RoleGroups {
    /// The groups whose members are admins.
    admin: Vec<String>,
    /// The groups whose members are reviewers.
    reviewer: Vec<String>,
    /// The groups whose members are observers.
    observer: Vec<String>,
}

impl RoleGroups {
    pub fn highest(&self, groups: &[&str]) -> Option<Role> {
        [(Role::Admin, &self.admin), (Role::Reviewer, &self.reviewer), (Role::Observer, &self.observer)]
            .into_iter()
            .find_map(|(role, giving)| giving.iter().any(|group| groups.contains(&group.as_str())).then_some(role))
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WebhookFormat {
    #[default]
    Standard,
    Slack,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "WebhookTable")]
pub struct WebhookConfig {
    pub url: Url,
    pub secret: Option<FromEnv>,
    pub format: WebhookFormat,
    pub events: Vec<String>,
    /// The pause before each further attempt.
    pub retry_seconds: Vec<u32>,
}

/// A receiver of events. The standard body is `{type, timestamp, session_id, seq, data}`, where `data` is the event's.
/// Requests are signed as Standard Webhooks, with the headers `webhook-id`, `webhook-timestamp` and
/// `webhook-signature`.
///
/// Deliveries wait in an outbox in Postgres for at most seven days, so they survive a restart and any node sends them.
/// Anything but a 2xx answer within 15 seconds is a failure. An event may arrive twice or out of order: its
/// `webhook-id` stays the same, and `seq` orders a session's events. A waiting delivery is dropped if a reload takes
/// its team from the webhook.
///
/// A failure with `Retry-After` holds back all of that webhook's deliveries until then, for a day at most. A 410 holds
/// them back for good. A retry, or a change of the URL, ends either pause.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WebhookTable {
    /// Where to post.
    url: Option<String>,
    /// The variable that holds the URL, in place of `url`.
    url_env: Option<FromEnv>,
    /// The variable that holds the signing key in base64, with or without `whsec_`. It is optional for Slack.
    secret_env: Option<FromEnv>,
    /// `standard`, the default, or `slack`, which posts a message that links to the card and takes only approval
    /// events.
    #[serde(default)]
    format: WebhookFormat,
    /// The types of event to send. By default that is `approval.requested`, and for `standard` also
    /// `approval.resolved`.
    events: Option<Vec<String>>,
    /// The pause before each further attempt. By default it is `[5, 30, 120, 600, 1800, 7200, 21600, 43200]`.
    retry_seconds: Option<Vec<u32>>,
}

impl TryFrom<WebhookTable> for WebhookConfig {
    type Error = String;

    fn try_from(table: WebhookTable) -> Result<Self, String> {
        let ((Some(url), None) | (None, Some(FromEnv(url)))) = (table.url, table.url_env) else {
            return Err("a webhook needs one of url and url_env".into());
        };
        let url = Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or("a webhook's URL must start with http:// or https://")?;
        let slack = table.format == WebhookFormat::Slack;
        match &table.secret_env {
            Some(FromEnv(secret)) if standardwebhooks::Webhook::new(secret).is_err() => {
                return Err("a webhook's secret must be base64, as from `openssl rand -base64 32`".into());
            }
            None if !slack => return Err("a webhook needs secret_env, to sign with".into()),
            _ => {}
        }
        let events = table.events.unwrap_or_else(|| {
            let wanted = ["approval.requested"].into_iter().chain((!slack).then_some("approval.resolved"));
            wanted.map(String::from).collect()
        });
        for event in &events {
            match event.split_once('.') {
                Some((family, _)) if slack && family != "approval" => {
                    return Err(format!("the Slack format has approval events only, not {event:?}"));
                }
                Some(("approval", name)) if !matches!(name, "requested" | "updated" | "resolved") => {
                    return Err(format!("{event:?} is none of approval.requested, .updated and .resolved"));
                }
                Some((family, name)) if events::families().contains(family) && !name.contains('*') => {}
                _ => return Err(format!("{event:?} is not an event type, such as \"approval.requested\"")),
            }
        }
        let retry_seconds = table.retry_seconds.unwrap_or_else(|| vec![5, 30, 120, 600, 1800, 7200, 21600, 43200]);
        Ok(Self { url, secret: table.secret_env, format: table.format, events, retry_seconds })
    }
}

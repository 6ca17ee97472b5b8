//! Operations on tokens, sign-ins, people and webhooks. Each reaches only the teams that the caller administers.

use tollgate_model::{Error, Permission::Administer, Removal, Result, Scope, SignIn, TeamName, Token, TokenId};
use uuid::Uuid;

use super::Ops;
use crate::auth::{
    TokenRequest,
    browser::{self, Invitation},
    new_token_secret,
};

impl Ops {
    /// Makes a token, and returns it with its secret.
    pub async fn create_token(&self, request: TokenRequest) -> Result<(Token, String)> {
        let create = async move |Ops { node, caller }| {
            let secret = new_token_secret();
            Ok((node.auth.create_token(request, &secret, &caller).await?, secret))
        };
        self.perform(Administer, create).await
    }

    pub async fn revoke_token(&self, id: TokenId) -> Result<()> {
        let scope = self.caller.scope_for(Administer)?;
        self.perform(Administer, async move |ops| ops.node.store.revoke_token(&scope, id, &ops.caller.name).await).await
    }

    /// Makes a one-time console link for a named person, and returns it with its URL.
    pub async fn invite(&self, invitation: Invitation) -> Result<(SignIn, String)> {
        self.perform(Administer, async move |ops| browser::invite(&ops.node.auth, &ops.caller, invitation).await).await
    }

    /// Sends again, now, the deliveries of a webhook that have failed. Returns how many.
    pub async fn retry_deliveries(&self, webhook: String) -> Result<u64> {
        let scope = self.caller.scope_for(Administer)?;
        if !self.webhooks(&scope).contains(&webhook) {
            return Err(Error::no_such("webhook", webhook));
        }
        self.perform(Administer, async move |ops| ops.node.store.retry_deliveries(&webhook, &scope).await).await
    }

    /// The names of the webhooks that get events of the teams in scope.
    pub fn webhooks(&self, scope: &Scope) -> Vec<String> {
        let config = self.node.config.get();
        let is_in_scope = |name: &&String| {
            let gets_events = |team: &TeamName| scope.has(team) && config.audience(name).has(team);
            scope.teams().is_none() || config.team_names().iter().any(gets_events)
        };
        config.console.webhooks.keys().filter(is_in_scope).cloned().collect()
    }

    /// Withdraws a link, or takes one role from a browser.
    pub async fn end_sign_in(&self, id: Uuid) -> Result<()> {
        let scope = self.caller.scope_for(Administer)?;
        self.perform(Administer, async move |ops| ops.node.store.end_sign_in(&scope, id, &ops.caller.name).await).await
    }

    /// Ends all of a person's links, browsers, tokens and votes: in `team`, or in every team that the caller administers.
    pub async fn remove_person(&self, principal: String, team: Option<&TeamName>) -> Result<Removal> {
        let scope = self.caller.scope_for(Administer)?.only(team)?;
        let remove = async move |Ops { node, caller }| node.store.remove_person(&scope, &principal, &caller.name).await;
        self.perform(Administer, remove).await
    }
}

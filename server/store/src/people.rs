//! People: each is a principal, with all of its links, browsers and tokens.

use std::collections::BTreeMap;

use sqlx::{query, query_as};
use tollgate_model::{
    Error, Person, Removal, Result, Scope, TeamName,
    events::{PersonRemoved, SignInEnded, TokenRevoked},
};

use crate::{Page, Store, Transaction, retry_while_unavailable, sign_ins::Ending};

impl Store {
    /// A page of people, by principal. Only their roles in scope are shown.
    pub async fn people(&self, scope: &Scope, page: &Page<String>) -> Result<Vec<Person>> {
        self.find_people(scope, page, None).await
    }

    pub async fn person(&self, scope: &Scope, principal: &str) -> Result<Person> {
        let found = self.find_people(scope, &Page { after: None, limit: 1 }, Some(principal)).await?.pop();
        found.ok_or_else(|| Error::no_such("person", principal))
    }

    async fn find_people(&self, scope: &Scope, page: &Page<String>, principal: Option<&str>) -> Result<Vec<Person>> {
        let people = query_as! {
            Person,
            r#"select principal as "principal!", (array_agg(name order by id desc))[1] as "name!",
                      array_agg(distinct concat_ws(':', team, role)) as "roles!",
                      count(distinct (select hash from sign_ins where id = c.id and not is_link)) as "browsers!",
                      count(*) filter (where kind = 'link') as "links!",
                      count(*) filter (where kind = 'token') as "tokens!"
                 from live_credentials c
                where role <> 'agent' and ($1::text is null or principal > $1)
                  and ($3::text[] is null or team = any($3)) and ($4::text is null or principal = $4)
                group by principal order by principal limit $2"#,
            page.after, page.limit, scope.teams(), principal,
        };
        Ok(people.fetch_all(&self.pool).await?)
    }

    /// Ends all of a principal's links, browsers, tokens and votes in scope, in one transaction.
    pub async fn remove_person(&self, scope: &Scope, principal: &str, by: &str) -> Result<Removal> {
        let mut tx = self.begin().await?;
        let mut sign_ins = tx.end_sign_ins(scope, Ending::OfPrincipal(principal)).await?;
        // The first statement may have waited for a link that was being used, whose browser it could not see.
        sign_ins.extend(tx.end_sign_ins(scope, Ending::OfPrincipal(principal)).await?);
        let tokens = tx.revoke_tokens(scope, None, Some(principal)).await?;
        // A team's admin cannot remove an operator, who stays able to decide.
        let stays = tx.can_decide(None, principal).await?;
        let votes = if stays { 0 } else { tx.withdraw_votes(scope, principal).await? };
        if sign_ins.len() + tokens.len() + votes == 0 {
            return Err(Error::no_such("person", principal));
        }
        let mut names = BTreeMap::new();
        for sign_in in &sign_ins {
            tx.log_for(sign_in.team.as_ref(), SignInEnded { sign_in, by }).await?;
            if sign_in.principal == principal {
                names.insert(&sign_in.team, &sign_in.name);
            }
        }
        for token in &tokens {
            tx.log_for(token.team.as_ref(), TokenRevoked { token, by }).await?;
            names.insert(&token.team, &token.name);
        }
        for (team, name) in names {
            tx.log_for(team.as_ref(), PersonRemoved { principal, name, by }).await?;
        }
        tx.commit().await?;
        let tokens_they_made = retry_while_unavailable(|| self.tokens_made_by(scope, principal)).await?;
        Ok(Removal { sign_ins: sign_ins.len(), tokens: tokens.len(), votes, tokens_they_made })
    }
}

impl Transaction<'_> {
    /// Withdraws a principal's votes in a team, or with none in all, unless it can still decide there.
    pub(super) async fn withdraw_votes_if_gone(&mut self, team: Option<&TeamName>, principal: &str) -> Result<()> {
        if !self.can_decide(team, principal).await? {
            self.withdraw_votes(&Scope::ALL.only(team)?, principal).await?;
        }
        Ok(())
    }

    /// Whether a principal has a live credential that decides in a team, or with none in all.
    async fn can_decide(&mut self, team: Option<&TeamName>, principal: &str) -> Result<bool> {
        let remaining = query! {
            "select from live_credentials
              where principal = $1 and role in ('reviewer', 'admin') and (team is null or team = $2) limit 1",
            principal, team as _,
        };
        Ok(remaining.fetch_optional(&mut *self.sql).await?.is_some())
    }
}

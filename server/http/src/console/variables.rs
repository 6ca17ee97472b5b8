//! A command's variables on its card. What a shell has had since the last card is folded away.

use tollgate_model::{Approval, Result};

use crate::api::App;

/// How many earlier questions are searched for one from the same shell.
const SEARCHED: i64 = 20;

type Variable<'a> = (&'a String, &'a String);

#[derive(Default)]
pub struct Variables<'a> {
    /// Those that the call sets, or that have changed in the shell.
    pub shown: Vec<Variable<'a>>,
    pub folded: Vec<Variable<'a>>,
    /// The names of those that have changed, and are too long to be shown or are gone.
    pub also_changed: Vec<String>,
}

impl<'a> Variables<'a> {
    pub async fn of(app: &App, approval: &'a Approval) -> Result<Self> {
        let Some(action) = approval.question.command() else { return Ok(Self::default()) };
        // What wider rights would run with is never folded.
        if !action.inherited || action.env.is_empty() || !action.rights.is_empty() {
            return Ok(Self { shown: action.env.iter().collect(), ..Self::default() });
        }
        let earlier = app.store.commands_asked_before(approval, SEARCHED).await?;
        let before = earlier.iter().filter_map(|it| it.question.command()).find(|it| it.inherited).map(|it| &it.env);
        let has_changed = |(name, value): &Variable| before.and_then(|env| env.get(*name)) != Some(*value);
        let (shown, folded): (Vec<_>, Vec<_>) =
            action.env.iter().partition(|it| has_changed(it) && !it.1.contains('\n'));
        let gone = before.into_iter().flat_map(|env| env.keys()).filter(|name| !action.env.contains_key(*name));
        let also_changed = folded.iter().filter(|it| has_changed(it)).map(|it| it.0).chain(gone).cloned().collect();
        Ok(Self { shown, folded, also_changed })
    }
}

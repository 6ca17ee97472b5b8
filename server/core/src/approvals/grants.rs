//! A session's grants, indexed for deciding, and the verdict that they and the rules give a command.

use std::collections::HashMap;

use tollgate_model::{CommandAction, Covers, Decider, DeciderKind, Grant, GrantScope, Rights};
use tollgate_policy::{
    AskForApproval, Basis, CommandGrants, Context, ExecApprovalRequirement, PartStatus, PartVerdict, RuleSet, Verdict,
    check,
};

#[derive(Default)]
pub struct GrantSet {
    commands: CommandGrants,
    /// The commands that may have wider rights, by those rights.
    escalations: Vec<(Rights, CommandGrants)>,
    /// What the grants add to the normal view.
    pub rights: Rights,
    /// Every grant that is not for a plain command.
    pub others: Vec<Grant>,
    /// Whether any ends with its turn.
    pub has_some_for_a_turn: bool,
    /// Who gave each grant, by its id.
    givers: HashMap<String, String>,
}

impl FromIterator<Grant> for GrantSet {
    fn from_iter<I: IntoIterator<Item = Grant>>(grants: I) -> Self {
        let mut set = Self::default();
        for grant in grants {
            let id = grant.id.to_string();
            set.has_some_for_a_turn |= grant.scope == GrantScope::Turn;
            set.givers.insert(id.clone(), grant.granted_by.clone());
            match &grant.covers {
                Covers::Command { command } => {
                    set.commands.insert(id, command.clone());
                    continue;
                }
                Covers::Escalation { command, rights } => {
                    match set.escalations.iter_mut().find(|(known, _)| known == rights) {
                        Some((_, commands)) => commands.insert(id, command.clone()),
                        None => set.escalations.push((rights.clone(), [(id, command.clone())].into_iter().collect())),
                    }
                }
                Covers::Paths { rights } => set.rights.extend(rights),
                _ => {}
            }
            set.others.push(grant);
        }
        set
    }
}

pub fn by_grant(grant: &Grant) -> Decider {
    granted(grant.id.to_string(), &grant.granted_by)
}

fn granted(id: String, giver: &str) -> Decider {
    Decider { id: Some(id), ..Decider::new(DeciderKind::Grant, format!("granted by {giver}")) }
}

impl GrantSet {
    /// All that a verdict rests on.
    pub fn decider(&self, verdict: &Verdict) -> Decider {
        let is_refused = matches!(verdict.requirement, ExecApprovalRequirement::Forbidden { .. });
        let counts = |part: &&PartVerdict| !is_refused || part.status != PartStatus::Covered;
        let by = self.named(&verdict.decided_by).and(self.deciders_of(verdict.parts.iter().filter(counts)));
        let is_forbidden = verdict.parts.iter().any(|part| part.status == PartStatus::Forbidden);
        if is_refused && !is_forbidden && by.kind == DeciderKind::Rule {
            return by.and([Decider::new(DeciderKind::Mode, "the approval mode, under which nobody is asked")]);
        }
        by
    }

    /// The rules and grants that speak of these parts of a script.
    pub fn deciders_of<'a>(&self, parts: impl Iterator<Item = &'a PartVerdict>) -> impl Iterator<Item = Decider> {
        let bases = parts.filter_map(|part| part.basis.as_ref());
        bases.filter(|basis| **basis != Basis::KnownSafe).map(|basis| self.named(basis))
    }

    /// The grants whose paths every command has.
    pub fn path_deciders(&self) -> impl Iterator<Item = Decider> {
        self.others.iter().filter(|grant| matches!(grant.covers, Covers::Paths { .. })).map(by_grant)
    }

    fn named(&self, basis: &Basis) -> Decider {
        if let Basis::Grant { id } = basis
            && let Some(giver) = self.givers.get(id)
        {
            return granted(id.clone(), giver);
        }
        basis.into()
    }

    pub fn find(&self, covers: impl Fn(&Covers) -> bool) -> Option<&Grant> {
        self.others.iter().find(|grant| covers(&grant.covers))
    }

    /// The verdict on a command, for calls and dry runs alike, and the wider rights that a grant gives it, if one does.
    pub fn judge(
        &self,
        rules: &[&RuleSet],
        mode: AskForApproval,
        action: &CommandAction,
    ) -> (Verdict, Option<&Rights>) {
        let (cwd, prefix_rule) = (&action.cwd.to_string_lossy(), action.prefix_rule.as_deref());
        let context =
            Context { mode, rules, grants: &self.commands, cwd, interactive: action.interactive, prefix_rule };
        let verdict = check(&action.script(), &context);
        let refused = matches!(verdict.requirement, ExecApprovalRequirement::Forbidden { .. });
        match self.escalation(action).filter(|_| mode.can_ask() && !refused && !verdict.prompted) {
            Some((granted, rights)) => (Verdict { known_safe: false, repository_only: false, ..granted }, Some(rights)),
            None => (verdict, None),
        }
    }

    /// Finds a grant of wider rights for a command. It must give all that the command asks for, and cover every part
    /// that does more than read: what a rule allows beside it was not allowed with these rights.
    fn escalation(&self, action: &CommandAction) -> Option<(Verdict, &Rights)> {
        let script = std::cell::LazyCell::new(|| action.script_with_all_variables());
        let mut enough = self.escalations.iter().filter(|(rights, _)| rights.includes(&action.rights));
        enough.find_map(|(rights, grants)| {
            let (mode, cwd) = (AskForApproval::OnRequest, &action.cwd.to_string_lossy());
            let interactive = action.interactive;
            let verdict = check(&script, &Context { mode, rules: &[], grants, cwd, interactive, prefix_rule: None });
            matches!(verdict.decided_by, Basis::Grant { .. }).then_some((verdict, rights))
        })
    }
}

//! A session's grants, indexed for deciding.

use tollgate_policy::CommandGrants;

use crate::model::{Covers, Grant, Rights};

#[derive(Default)]
pub struct GrantSet {
    pub commands: CommandGrants,
    /// What the grants add to the normal view.
    pub rights: Rights,
    /// Every grant that is not for a plain command.
    pub others: Vec<Grant>,
}

impl FromIterator<Grant> for GrantSet {
    fn from_iter<I: IntoIterator<Item = Grant>>(grants: I) -> Self {
        let mut set = Self::default();
        for grant in grants {
            if let Covers::Paths { rights } = &grant.covers {
                set.rights.extend(rights);
            }
            match grant.covers {
                Covers::Command { command } => set.commands.insert(grant.id.to_string(), command),
                _ => set.others.push(grant),
            }
        }
        set
    }
}

impl GrantSet {
    pub fn find(&self, covers: impl Fn(&Covers) -> bool) -> Option<&Grant> {
        self.others.iter().find(|grant| covers(&grant.covers))
    }
}

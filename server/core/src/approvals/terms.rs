//! Which decisions each kind of question takes. The API's checks, the guardian and the console's card all read it here.

use tollgate_model::{CommandAction, InputAction, Question, outgoing::PushQuestion};
use tollgate_policy::hosts::HostPattern;

/// What can be said to one question, beyond approving or denying it once.
#[derive(Default)]
pub struct Terms<'a> {
    /// The agent's questions, which an approval must answer.
    pub input: Option<&'a InputAction>,
    /// A plain approval lasts for the turn, and not for one call.
    pub lasts_the_turn: bool,
    /// The command that a prefix, or a team rule for commands, would cover.
    pub command: Option<CommandTerms<'a>>,
    /// The hosts that a team rule would allow or block.
    pub hosts: Option<&'a [HostPattern]>,
    /// The push whose refs a team rule would allow or block.
    pub push: Option<&'a PushQuestion>,
    /// The first value of the card's prefix field, where that is the start of a path.
    pub path_prefix: Option<&'a [String]>,
    /// The question does not hold all that would leave, or has something flagged, so the guardian may not approve it.
    pub needs_a_person: bool,
}

/// How a command can be remembered.
pub struct CommandTerms<'a> {
    pub action: &'a CommandAction,
    /// A `prompt` rule asks about it, and would win over an allow rule.
    pub prompted: bool,
    /// The prefix of a team rule, if the decision gives none.
    pub suggested_prefix: Option<&'a [String]>,
    /// The first value of the card's prefix field. With `None`, the card has no such field.
    pub offered_prefix: Option<&'a [String]>,
}

impl<'a> Terms<'a> {
    pub fn of(question: &'a Question) -> Self {
        let command = |action, prompted, suggested_prefix, offered_prefix| Self {
            command: Some(CommandTerms { action, prompted, suggested_prefix, offered_prefix }),
            ..Self::default()
        };
        match question {
            Question::Command(asked) => {
                let suggested = asked.suggested_prefix.as_deref();
                command(&asked.action, asked.prompted, suggested, Some(suggested.unwrap_or_default()))
            }
            Question::Escalation(asked) => {
                command(&asked.action, asked.prompted, asked.suggested_prefix.as_deref(), Some(&[]))
            }
            Question::Effect(asked) => command(&asked.action, false, None, None),
            Question::Network(asked) => Self { hosts: Some(&asked.hosts), ..Self::default() },
            Question::Push(asked) => Self {
                push: Some(asked).filter(|asked| !asked.unseen),
                needs_a_person: !asked.diff_complete || !asked.flags.is_empty() || !asked.lfs_objects.is_empty(),
                ..Self::default()
            },
            Question::Request(asked) => Self {
                path_prefix: Some(&asked.suggested_prefix),
                needs_a_person: !asked.body_complete,
                ..Self::default()
            },
            Question::Permissions(_) => Self { lasts_the_turn: true, ..Self::default() },
            Question::Input(input) => Self { input: Some(input), ..Self::default() },
            Question::Patch(_) | Question::Tool(_) => Self::default(),
        }
    }
}

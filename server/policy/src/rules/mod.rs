//! Standing policy for commands: rules, how they match, and indexed sets of them.

mod import;
mod matching;
mod rule;
mod set;
mod starlark;

pub use import::{Imported, import_rules};
pub(crate) use matching::Certainty;
pub(crate) use rule::MAX_WORDS;
pub use rule::{Decision, Example, Rule, RuleError, Token};
pub(crate) use set::Hit;
pub use set::{Origin, RuleSet};
pub use starlark::ImportError;

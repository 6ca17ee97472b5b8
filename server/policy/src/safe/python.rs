//! The commands of Python's tools that only describe an environment.

use super::{Safety, has_option};
use crate::listed;
use crate::shell::Word;

/// Options with which pip asks an index, writes a file or runs another interpreter.
const DOES_MORE: &str = "outdated uptodate log log-file local-log python";

/// These load the environment's packages and the project's plug-ins, so they are never safer than `Configurable`.
pub(super) fn tool(name: &str, args: &[Word]) -> Safety {
    let reads = match (name, args) {
        ("pip" | "pip3" | "pytest", [only]) if listed("--version -V", &only.text) => true,
        ("pip" | "pip3", [verb, rest @ ..]) => {
            // Alone, `--local` is an option of its own and no abbreviation.
            let rest: Vec<Word> = rest.iter().filter(|word| word.text != "--local").cloned().collect();
            listed("list show freeze check", &verb.text) && !has_option(&rest, "ou", DOES_MORE)
        }
        _ => false,
    };
    Safety::guarded(reads, args).max(Safety::Configurable)
}

/// The safety of the interpreter, which is that of the tool that `-m` names.
pub(super) fn module(args: &[Word]) -> Safety {
    match args {
        [option] if option.text == "-V" => Safety::Reads,
        [option, name, rest @ ..] if option.text == "-m" => tool(&name.text, rest),
        _ => Safety::Unsafe,
    }
}

//! What a shell carries from one command to the next, and how it travels to and from `wrapper.bash`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tollgate_model::Environment;
use tollgate_policy::may_be_set_unasked;

use super::listing::{Listing, exported_value};

/// The name under which a reviewer is shown the functions, aliases and unexported variables that a command will find.
pub(super) const DEFINITIONS: &str = "BASH_DEFINITIONS";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct ShellState {
    pub cwd: Option<String>,
    /// The exported variables that differ from a new shell's.
    exported: Environment,
    /// Shell text for each other changed variable, and whether a new shell has it, so that it may act unnamed.
    unexported: BTreeMap<String, (String, bool)>,
    /// Shell text that restores the options and every variable.
    settings: Vec<u8>,
    /// Shell text that restores the functions and aliases.
    definitions: Vec<u8>,
    /// Whether a rehearsal changed a definition or a sensitive variable, and no command has been approved since.
    #[serde(default)]
    pub unreviewed: bool,
}

impl ShellState {
    /// Reads a saved state. An older version's lacks the last byte, `unreviewed`; after that, a byte is ignored.
    pub fn decode(mut stored: Vec<u8>) -> Self {
        stored.push(0);
        postcard::from_bytes(&stored).unwrap_or_default()
    }

    /// What makes the same command line do something else than it would in a new shell.
    pub fn environment(&self, command: &str) -> Environment {
        let is_named = |name| command.contains(&format!("${name}")) || command.contains(&format!("${{{name}"));
        let felt = self.unexported.iter().filter(|(name, (_, is_the_shells))| *is_the_shells || is_named(*name));
        let text: String = felt.map(|(_, (text, _))| text.clone()).chain([lossy(&self.definitions)]).collect();
        self.exported.clone().into_iter().chain((!text.is_empty()).then(|| (DEFINITIONS.to_owned(), text))).collect()
    }

    pub fn script(&self) -> Vec<u8> {
        [self.settings.as_slice(), &self.definitions].concat()
    }

    /// Reads the state that the shell wrote, if it got to write it all. The command can write here, but only about
    /// itself.
    pub fn parse(written: &[u8]) -> Option<Self> {
        let (changes, options) = Self::changes(written)?;
        Some(Self { settings: [options.as_slice(), &changes.settings].concat(), ..changes })
    }

    /// This state, with what a command changed whose shell had only the folder and the exported variables.
    pub fn updated(&self, written: &[u8]) -> Option<Self> {
        let (changes, _) = Self::changes(written)?;
        let mut state = Self { cwd: changes.cwd, ..self.clone() };
        state.exported.retain(|name, _| !changes.unexported.contains_key(name));
        state.unexported.retain(|name, _| !changes.exported.contains_key(name));
        for name in changes.exported.keys().chain(changes.unexported.keys()) {
            // A declaration alone would leave the variable its earlier attributes.
            state.settings.extend(format!("unset -v {name}\n").as_bytes());
        }
        state.settings.extend(changes.settings);
        state.definitions.extend(changes.definitions);
        state.exported.extend(changes.exported);
        state.unexported.extend(changes.unexported);
        Some(state)
    }

    /// What is kept of the state that a command left, if only a narrow view let it run unasked. Rules cover later
    /// commands with whatever they inherit, and `echo $((PATH=1))` is such a command. Also returns the variable, if
    /// any, for whose sake only the folder is kept.
    pub fn after_unasked(&self, left: Self) -> (Self, Option<String>) {
        match self.sensitive_change(&left) {
            Some(refused) => (Self { cwd: left.cwd, ..self.clone() }, Some(refused)),
            None => (Self { definitions: self.definitions.clone(), ..left }, None),
        }
    }

    /// Whether the same words may run another program in `left` than in this state.
    pub fn is_redefined_by(&self, left: &Self) -> bool {
        self.definitions != left.definitions || self.sensitive_change(left).is_some()
    }

    /// A variable that has changed in `left`, and that can choose which program or code runs.
    fn sensitive_change(&self, left: &Self) -> Option<String> {
        let exported = (left.exported.iter())
            .filter(|(name, value)| self.exported.get(*name) != Some(*value))
            .map(|(name, value)| (name, Some(value.as_str())));
        let unexported = (left.unexported.iter())
            .filter(|(name, (text, _))| self.unexported.get(*name).is_none_or(|(earlier, _)| earlier != text))
            .map(|(name, _)| (name, None));
        let refused = exported.chain(unexported).find(|(name, value)| !may_be_set_unasked(name, *value));
        refused.map(|(name, _)| name.clone())
    }

    /// How the shell differs from when it started, and apart from that the text that restores its options.
    fn changes(written: &[u8]) -> Option<(Self, Vec<u8>)> {
        let mut fields = written.split_inclusive(|byte| *byte == 0).map_while(|field| field.strip_suffix(&[0]));
        let mut listing = || Listing::read(fields.next()?, fields.next()?);
        let (before, after) = (listing()?, listing()?);
        let (cwd, folder_stack, definitions) = (fields.next()?, fields.next()?, fields.next()?);
        let (mut settings, mut exported, mut unexported) = (Vec::new(), Environment::new(), BTreeMap::new());
        for (name, _) in before.beyond(&after).filter(|(name, _)| !after.has(name)) {
            let text = [b"unset ", name, b"\n"].concat();
            unexported.insert(lossy(name), (lossy(&text), true));
            settings.extend(text);
        }
        for (name, declaration) in after.beyond(&before) {
            settings.extend(declaration);
            // Every `cd` changes OLDPWD, which is no reason to treat the next command differently.
            match exported_value(declaration) {
                _ if name == b"OLDPWD" => {}
                Some(value) => drop(exported.insert(lossy(name), lossy(&value))),
                None => drop(unexported.insert(lossy(name), (lossy(declaration), before.has(name)))),
            }
        }
        let (definitions, options) =
            (definitions.to_vec(), [after.options_for(&before).as_bytes(), folder_stack].concat());
        Some((Self { cwd: Some(lossy(cwd)), exported, unexported, settings, definitions, unreviewed: false }, options))
    }
}

fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

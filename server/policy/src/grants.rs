//! A session's remembered answers about commands, indexed so that their number does not matter.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::rules::MAX_WORDS;
use crate::shell::word::system_name;
use crate::shell::{Part, spellings};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "match", rename_all = "snake_case")]
pub enum CommandGrant {
    /// One command, in its canonical form, in one folder.
    Exact {
        command: String,
        cwd: String,
        /// The reviewer knew that more could be typed into it.
        #[serde(default)]
        interactive: bool,
    },
    /// Every command that starts with these words.
    Prefix { prefix: Vec<String> },
}

/// Ids of grants, by key. A key's pieces end in NUL, which no argument or path can hold.
#[derive(Debug, Clone, Default)]
pub struct CommandGrants {
    exact: HashMap<String, Vec<String>>,
    /// Those of `exact` that were approved as interactive.
    interactive: HashMap<String, Vec<String>>,
    prefixes: HashMap<String, Vec<String>>,
}

impl CommandGrants {
    pub fn insert(&mut self, id: String, grant: CommandGrant) {
        let ids = match &grant {
            CommandGrant::Exact { command, cwd, interactive } => {
                let key = format!("{cwd}\0{command}");
                if *interactive {
                    self.interactive.entry(key.clone()).or_default().push(id.clone());
                }
                self.exact.entry(key)
            }
            CommandGrant::Prefix { prefix } => {
                let word =
                    |(at, word): (usize, &String)| format!("{}\0", if at == 0 { system_name(word) } else { word });
                self.prefixes.entry(prefix.iter().enumerate().map(word).collect())
            }
        };
        ids.or_default().push(id);
    }

    pub fn remove(&mut self, id: &str) {
        for index in [&mut self.exact, &mut self.interactive, &mut self.prefixes] {
            index.retain(|_, ids| {
                ids.retain(|other| other != id);
                !ids.is_empty()
            });
        }
    }

    pub(crate) fn exact(&self, command: impl FnOnce() -> String, cwd: &str, interactive: bool) -> Option<&str> {
        let index = if interactive { &self.interactive } else { &self.exact };
        if index.is_empty() {
            return None;
        }
        index.get(&format!("{cwd}\0{}", command()))?.first().map(String::as_str)
    }

    /// The id and the words of each prefix that the part starts with.
    pub(crate) fn prefixes<'a>(&'a self, part: &'a Part) -> Vec<(&'a str, Vec<&'a str>)> {
        let mut found = Vec::new();
        for (words, _) in part.open_layers().filter(|_| !self.prefixes.is_empty()).flat_map(spellings) {
            let mut key = String::new();
            for (at, word) in words.iter().enumerate().take(MAX_WORDS) {
                key.extend([word, "\0"]);
                found.extend(
                    self.prefixes.get(&key).and_then(|ids| Some((ids.first()?.as_str(), words[..=at].to_vec()))),
                );
            }
        }
        found
    }
}

impl FromIterator<(String, CommandGrant)> for CommandGrants {
    fn from_iter<I: IntoIterator<Item = (String, CommandGrant)>>(grants: I) -> Self {
        let mut all = Self::default();
        grants.into_iter().for_each(|(id, grant)| all.insert(id, grant));
        all
    }
}

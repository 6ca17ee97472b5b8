//! A command, parsed once into the simple commands that rules and grants are matched against.

mod heredocs;
mod part;
mod redirects;
pub(crate) mod shells;
mod splitter;
mod syntax;
pub(crate) mod variables;
mod walk;
pub(crate) mod word;
pub(crate) mod wrappers;

pub(crate) use part::{Part, Role, after_git_options, shorten, spellings};
use splitter::{Place, Splitter};
pub(crate) use word::{Shape, Word};
use word::{join, quote};

/// A command line, split into its simple commands.
#[derive(Debug, Clone)]
pub struct Script {
    text: String,
    canonical: String,
    /// Whether it is one command of literal words.
    plain: bool,
    reads_commands: bool,
    pub(crate) parts: Vec<Part>,
    pub(crate) too_deep: bool,
    /// It has been seen to write, so it is not known-safe, whatever its words say.
    pub tried_to_write: bool,
}

/// The command as people are shown it: the script of `bash -lc SCRIPT`, or else the quoted arguments.
pub fn display(argv: &[String]) -> String {
    shells::spelled_script(&literals(argv)).map_or_else(|| join(argv.iter().map(String::as_str)), str::to_owned)
}

pub(crate) fn literals(argv: &[String]) -> Vec<Word> {
    argv.iter().map(|text| Word::literal(text)).collect()
}

impl Script {
    /// Splits a command, given as its arguments. What cannot be understood becomes a part that no rule covers.
    pub fn parse(argv: &[String]) -> Self {
        let words = literals(argv);
        if let Some(script) = shells::spelled_script(&words) {
            return Self::from_source(script);
        }
        let text = join(argv.iter().map(String::as_str));
        let mut splitter = Splitter::new(text.len());
        splitter.command(Part { span: 0..text.len(), words, ..Part::default() }, None, &Place::default());
        Self::new(text.clone(), Some(text), splitter)
    }

    pub fn from_source(source: &str) -> Self {
        let mut splitter = Splitter::new(source.len());
        splitter.script(source, &Place::default());
        let plain = splitter.parts.first().and_then(|part| plain_command(part, source));
        Self::new(source.to_owned(), plain, splitter)
    }

    fn new(text: String, plain: Option<String>, splitter: Splitter) -> Self {
        let Splitter { parts, too_deep, reads_commands, .. } = splitter;
        let is_plain = plain.is_some();
        let canonical = plain.unwrap_or_else(|| text.trim_start_matches([' ', '\t', '\n']).to_owned());
        Self { text, canonical, plain: is_plain, reads_commands, parts, too_deep, tried_to_write: false }
    }

    /// Adds the request's own variables, which count as if they were written before the command.
    pub fn with_env<'a>(mut self, env: impl IntoIterator<Item = (&'a String, &'a String)>) -> Self {
        let mut env: Vec<_> = env.into_iter().collect();
        env.sort();
        let mut prefix = String::new();
        for (name, value) in env {
            prefix += &format!("{}={} ", quote(name, true), quote(value, false));
            let word = Word::literal(&format!("{name}={value}"));
            if let Some(why) = variables::objection(&word) {
                self.parts.push(Part { words: vec![word], obstacle: Some((0, why)), ..Part::default() });
            }
        }
        if !prefix.is_empty() {
            self.canonical.insert_str(0, &if self.plain { prefix } else { format!("export {}\n", prefix.trim_end()) });
        }
        self
    }

    /// The command as [`display`] gives it. The spans of a verdict index this text.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// One spelling for a command, whether it came as arguments or as a script. Exact grants are keyed by it.
    pub fn canonical(&self) -> &str {
        &self.canonical
    }

    /// Whether it starts a shell that will run what is written to it.
    pub fn reads_commands(&self) -> bool {
        self.reads_commands
    }

    /// Whether it may redirect output into a file of this name.
    pub fn redirects_to(&self, name: &str) -> bool {
        let fits =
            |target: &String| word::file_name(target) == name || word::file_name(target).contains(['$', '`', '…']);
        self.parts.iter().filter_map(|part| part.writes.as_ref()).any(fits)
    }

    /// Whether it only removes files, or looks for those that take space. This is no judgement of its safety.
    pub fn only_frees_space(&self) -> bool {
        let frees = |part: &Part| {
            let has = |options| part.innermost().iter().any(|word| crate::listed(options, &word.text));
            match part.program() {
                "find" => !has("-exec -execdir -ok -okdir -fls -fprint -fprint0 -fprintf"),
                program => crate::listed("rm rmdir unlink cd du df ls true", program),
            }
        };
        let mut commands = self.parts.iter().filter(|part| part.role == Role::Command);
        !self.too_deep && self.parts.iter().all(|part| part.writes.is_none()) && commands.all(frees)
    }

    pub(crate) fn plain_words(&self) -> Option<&[Word]> {
        if self.plain { self.parts.first().map(|part| part.words.as_slice()) } else { None }
    }
}

/// The quoted words of `part`, if the source says nothing more than they do.
fn plain_command(part: &Part, source: &str) -> Option<String> {
    let whole = source.get(part.span.clone()) == Some(source.trim_matches([' ', '\t', '\n']));
    let words = || part.words.iter().map(|word| word.text.as_str());
    // Splitting the text again shows any assignment or redirection as an extra word.
    let plain = whole && part.words.iter().all(Word::is_literal) && !part.starts.is_empty();
    if plain && shlex::split(source)?.iter().eq(words()) { Some(join(words())) } else { None }
}

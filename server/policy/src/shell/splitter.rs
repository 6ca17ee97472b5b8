//! Collects a script's parts, following each command through its wrappers and into the scripts it is given.

use std::ops::Range;

use super::part::{Part, Role, shorten};
use super::shells::{Input, shell};
use super::walk::Source;
use super::word::{Shape, Word, decode_ansi_c, file_name};
use super::{heredocs, syntax, variables, walk, wrappers};

/// How deep scripts, substitutions and wrappers may nest. It keeps the work linear in the script's length.
const MAX_DEPTH: usize = 24;
/// The most commands in a script, and words in them all.
const MAX_PARTS: usize = 20_000;
const MAX_WORDS: usize = 1_000_000;
const MAX_HEREDOCS: usize = 1000;
/// How much may be read beyond `MAX_DEPTH` times the script's length, so that a short script can nest to the full
/// depth.
const SPARE_BYTES: usize = 4096;

/// Where a piece of script stands in the displayed command.
#[derive(Clone, Default)]
pub(super) struct Place {
    /// The span of the command that holds this script as an operand, if any.
    pub within: Option<Range<usize>>,
    pub depth: usize,
    /// Whether only `prompt` and `forbidden` rules look at the parts found here.
    pub watched: bool,
}

impl Place {
    pub fn deeper(&self) -> Self {
        Self { depth: self.depth + 1, ..self.clone() }
    }

    pub fn inside(&self, span: &Range<usize>, watched: bool) -> Self {
        Self { within: Some(self.span(span)), depth: self.depth + 1, watched: self.watched || watched }
    }

    fn span(&self, span: &Range<usize>) -> Range<usize> {
        self.within.as_ref().unwrap_or(span).clone()
    }
}

#[derive(Default)]
pub(super) struct Splitter {
    pub parts: Vec<Part>,
    pub too_deep: bool,
    pub reads_commands: bool,
    /// What the previous command prints, if that is plain to see, in case it is piped into a shell.
    printed: Option<String>,
    /// How many more bytes of nested text may be read.
    budget: usize,
    words: usize,
}

impl Splitter {
    pub fn new(length: usize) -> Self {
        Self { budget: length * MAX_DEPTH + SPARE_BYTES, ..Self::default() }
    }

    /// Takes `bytes` from the budget, and returns whether they may still be read at this place.
    pub fn may_read(&mut self, place: &Place, bytes: usize) -> bool {
        self.too_deep |= place.depth > MAX_DEPTH || bytes > self.budget;
        self.budget = self.budget.saturating_sub(bytes);
        !self.too_deep
    }

    /// Adds the parts of a script. One that cannot be parsed with certainty becomes an obstacle, and guesses at its
    /// commands.
    pub fn script(&mut self, source: &str, place: &Place) {
        if !self.may_read(place, source.len()) {
            return;
        }
        if self.parse(source, place) == Some(true) {
            return;
        }
        let span = 0..source.len();
        self.obstacle(&span, source, "it cannot be split into commands with certainty".to_owned(), place);
        let place = place.inside(&span, true);
        let guesses = syntax::guess_commands(source, MAX_PARTS);
        self.too_deep |= guesses.is_none();
        for guess in guesses.into_iter().flatten() {
            let words = guess.iter().map(|text| Word::literal(text));
            let words =
                words.skip_while(|word| variables::assignment(word).is_some() || word.text.contains(['<', '>']));
            self.command(Part { words: words.collect(), ..Part::default() }, None, &place);
        }
    }

    /// Adds the parts that the grammar finds, and returns whether those are all.
    fn parse(&mut self, source: &str, place: &Place) -> Option<bool> {
        // If they cannot be told, the tree will have one that is not trusted, or the `<<` was something else.
        let heredocs = heredocs::find(source).unwrap_or_default();
        self.too_deep |= heredocs.len() > MAX_HEREDOCS;
        let parsed = heredocs::without(source, &heredocs).filter(|_| !self.too_deep)?;
        let tree = syntax::parse(&parsed)?;
        if !heredocs.iter().all(|heredoc| heredoc.fits(tree.root_node())) {
            return None;
        }
        let mut is_whole =
            walk::walk(self, tree.root_node(), Source { text: source, parsed: &parsed, heredocs: &heredocs }, place);
        for heredoc in heredocs.iter().filter(|heredoc| heredoc.expands) {
            let scripts = heredocs::scripts_in(&source[heredoc.body.clone()]);
            is_whole &= scripts.is_some();
            for script in scripts.into_iter().flatten() {
                self.script(&script, &place.inside(&heredoc.body, false));
            }
        }
        Some(is_whole)
    }

    /// Adds a piece of syntax that no rule can cover.
    pub fn obstacle(&mut self, span: &Range<usize>, text: &str, why: String, place: &Place) {
        let words = vec![Word::literal(&shorten(text))];
        self.push(Part { span: span.clone(), words, obstacle: Some((0, why)), ..Part::default() }, place);
    }

    pub fn push(&mut self, mut part: Part, place: &Place) {
        part.span = place.span(&part.span);
        if place.watched {
            part.role = Role::Watched;
        }
        self.words += part.words.len();
        self.too_deep |= self.parts.len() >= MAX_PARTS || self.words > MAX_WORDS;
        if !self.too_deep {
            self.parts.push(part);
        }
    }

    /// Adds a simple command, given its words and redirections, and whatever it runs in turn.
    pub fn command(&mut self, mut part: Part, stdin: Option<&str>, place: &Place) {
        if part.words.is_empty() || !self.may_read(place, part.words.len()) {
            return;
        }
        self.find_layers(&mut part);
        let mut watched_scripts: Vec<String> = part.layers().flat_map(wrappers::scripts).collect();
        let mut inner_script = None;
        if let Some(shell) = shell(part.innermost()) {
            let in_the_open = shell.understood && part.obstacle.is_none() && part.writes.is_none();
            match shell.input {
                Input::Script(script, _) if in_the_open && script.is_literal() => {
                    inner_script = Some(script.text.clone())
                }
                Input::Script(script, _) => watched_scripts.push(script.text.clone()),
                Input::Stdin => {
                    self.reads_commands = true;
                    if let Some(script) = stdin.map(str::to_owned).or(self.printed.take()) {
                        watched_scripts.push(script);
                    }
                }
                Input::File => {}
            }
        }
        self.printed = printed(&part, stdin);
        let actions: Vec<Vec<Word>> = wrappers::find_actions(part.innermost()).map(<[Word]>::to_vec).collect();
        let (open, hidden) = (place.inside(&part.span, part.obstacle.is_some()), place.inside(&part.span, true));
        if inner_script.is_some() {
            part.role = Role::Watched;
        }
        self.push(part, place);
        if let Some(script) = &inner_script {
            self.script(script, &open);
        }
        for script in &watched_scripts {
            self.script(script, &hidden);
        }
        for mut words in actions {
            mark_unknown(&mut words, "{}");
            self.command(Part { words, ..Part::default() }, None, &open);
        }
    }

    /// Finds where each wrapper and the command itself start, as in `timeout 5 env CI=1 make`.
    fn find_layers(&mut self, part: &mut Part) {
        let mut start = 0;
        part.starts.push(start);
        while let Some(wrapped) = wrappers::wrapped(&part.words[start..]) {
            if part.starts.len() > MAX_DEPTH {
                self.too_deep = true;
                return;
            }
            let (wrapper, command) = (part.words[start].text.clone(), start + wrapped.command);
            if !wrapped.harmless {
                part.obstruct(|| format!("it runs through `{}`", shorten(&wrapper)));
            }
            if let Some(why) = part.words[start + wrapped.assignments..command].iter().find_map(variables::objection) {
                part.obstruct(|| why);
            }
            if file_name(&wrapper) == "xargs" {
                match wrappers::xargs_placeholder(&part.words[start..command]) {
                    Some(placeholder) => mark_unknown(&mut part.words[command..], &placeholder),
                    None => part.words.push(Word::unknown("…", Shape::AnyWords)),
                }
            }
            start = command;
            part.starts.push(start);
        }
    }
}

/// Marks the words in which a placeholder will be replaced.
fn mark_unknown(words: &mut [Word], placeholder: &str) {
    for word in words.iter_mut().filter(|word| word.text.contains(placeholder)) {
        *word = Word::unknown(&word.text, word.shape.max(Shape::OneWord));
    }
}

/// What a command prints, if that is plain to see.
fn printed(part: &Part, stdin: Option<&str>) -> Option<String> {
    let operands =
        || part.innermost().iter().skip(1).skip_while(|word| word.is_option()).map(|word| word.text.as_str());
    match part.program() {
        "echo" => Some(decode_ansi_c(&operands().collect::<Vec<_>>().join(" "))),
        "printf" => Some(decode_ansi_c(&operands().collect::<Vec<_>>().join("\n"))),
        "cat" => stdin.map(str::to_owned),
        _ => None,
    }
}

//! A part of a script: one simple command, with the wrappers round it.

use std::ops::Range;

use super::word::{Word, quote, system_name};

const LABEL_BYTES: usize = 200;

#[derive(Debug, Clone, Default)]
pub(crate) struct Part {
    pub span: Range<usize>,
    pub words: Vec<Word>,
    /// Where in `words` each wrapper, and last the command itself, starts.
    pub starts: Vec<usize>,
    pub role: Role,
    /// The first layer that a rule or prefix may not vouch for, and why.
    pub obstacle: Option<(usize, String)>,
    /// The file that a redirection writes.
    pub writes: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Role {
    /// It needs covering.
    #[default]
    Command,
    /// Other parts answer for it, or it is a guess. Only `prompt` and `forbidden` rules look at it.
    Watched,
    /// Shell syntax that runs nothing by itself, but can be made to by a variable's value.
    Evaluation,
}

impl Part {
    /// The command as each wrapper sees it, outermost first.
    pub fn layers(&self) -> impl Iterator<Item = &[Word]> {
        self.starts.iter().map(|start| &self.words[*start..])
    }

    /// The layers that an allow rule or a grant may match.
    pub fn open_layers(&self) -> impl Iterator<Item = &[Word]> {
        self.layers().take(self.obstacle.as_ref().map_or(usize::MAX, |(layer, _)| *layer))
    }

    pub fn innermost(&self) -> &[Word] {
        self.starts.last().map_or(&[], |start| &self.words[*start..])
    }

    pub fn program(&self) -> &str {
        self.innermost().first().map_or("", |word| system_name(&word.text))
    }

    /// Whether it moves the shell, or runs something in another folder.
    pub fn changes_folder(&self) -> bool {
        let moves = |layer: &[Word]| {
            let mut options = layer[1..].iter().map(|word| word.text.as_str());
            match system_name(&layer[0].text) {
                "cd" | "pushd" | "popd" => true,
                "env" => options.any(|text| text.starts_with("--ch") || text.starts_with('-') && text.contains('C')),
                "find" => options.any(|text| text == "-execdir" || text == "-okdir"),
                _ => false,
            }
        };
        self.layers().filter(|layer| !layer.is_empty()).any(moves)
    }

    /// Keeps allow rules from seeing past the layers found so far.
    pub fn obstruct(&mut self, why: impl FnOnce() -> String) {
        let layer = self.starts.len();
        self.obstacle.get_or_insert_with(|| (layer, why()));
    }

    pub fn label(&self) -> String {
        let mut label = String::new();
        for word in &self.words {
            if label.len() > LABEL_BYTES {
                break;
            }
            label.push_str(if label.is_empty() { "" } else { " " });
            let spelled = word.is_literal() && !self.starts.is_empty() && word.text != "[" && word.text != "]";
            label.push_str(&if spelled { quote(&word.text, false) } else { word.text.as_str().into() });
        }
        shorten(&label)
    }
}

pub(crate) fn shorten(text: &str) -> String {
    if text.len() <= LABEL_BYTES {
        text.to_owned()
    } else {
        format!("{}…", &text[..text.floor_char_boundary(LABEL_BYTES)])
    }
}

/// The ways in which an allow rule or a grant may spell a command: its words up to the first unknown one, and
/// whether those are all. `git -C dir` only changes folder, so it is also offered without.
pub(crate) fn spellings(words: &[Word]) -> impl Iterator<Item = (Vec<&str>, bool)> {
    let git = words.first().is_some_and(|program| system_name(&program.text) == "git");
    let skipped = if git { words.len() - 1 - after_git_options(&words[1..]).len() } else { 0 };
    let starts = [Some(1), (skipped > 0).then_some(1 + skipped)];
    starts.into_iter().flatten().filter_map(move |start| {
        let program = words.first().filter(|program| !program.is_expanded())?;
        let known = words[start..].iter().take_while(|word| !word.is_expanded()).map(|word| word.text.as_str());
        let spelling: Vec<&str> = [system_name(&program.text)].into_iter().chain(known).collect();
        let whole = spelling.len() - 1 == words.len() - start;
        Some((spelling, whole))
    })
}

/// Skips those of git's own options that change nothing about what it does.
pub(crate) fn after_git_options(mut args: &[Word]) -> &[Word] {
    loop {
        args = match args {
            [option, folder, rest @ ..] if option.text == "-C" && folder.shape != super::Shape::AnyWords => rest,
            [option, rest @ ..] if crate::listed("--no-pager -P --no-optional-locks", &option.text) => rest,
            _ => return args,
        };
    }
}

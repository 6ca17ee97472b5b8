//! Applies rules to text that is typed into a running shell.

use crate::RuleSet;
use crate::check::restrictions;
use crate::rules::Certainty;
use crate::shell::{Script, shorten};

const MAX_LINE_BYTES: usize = 64 << 10;

/// The line that is being typed into a shell. It is kept between writes, so that splitting a command over several does
/// not hide it.
#[derive(Debug, Clone)]
pub struct TypedInput {
    line: String,
    is_approved: bool,
    /// The last command entered that may run `git push`, unless another has been entered since.
    push: Option<String>,
}

impl TypedInput {
    /// Starts with an empty line. `is_approved` says whether a reviewer approved the shell, which then also answers
    /// `prompt` rules for what is typed.
    pub fn new(is_approved: bool) -> Self {
        Self { line: String::new(), is_approved, push: None }
    }

    /// The latest command, if it has a push that is left to the gate.
    pub fn push(&self) -> Option<&str> {
        self.push.as_deref()
    }

    /// Adds typed characters, and checks the commands that they make. On an error, which is the text for the model,
    /// none of `chars` may be written.
    pub fn feed(&mut self, chars: &str, rules: &[&RuleSet]) -> Result<(), String> {
        let mut text = self.line.clone();
        let mut line_start = 0;
        for c in chars.chars() {
            match c {
                // Backspace and delete; Ctrl-C and Ctrl-U; Ctrl-W.
                '\x08' | '\x7f' => {
                    text.truncate(text.floor_char_boundary(text.len().saturating_sub(1)).max(line_start))
                }
                '\x03' | '\x15' => text.truncate(line_start),
                '\x17' => {
                    text.truncate(text.trim_end().trim_end_matches(|c: char| !c.is_whitespace()).len().max(line_start))
                }
                '\n' | '\r' => {
                    let continued = text.ends_with('\\');
                    text.push('\n');
                    if !continued {
                        line_start = text.len();
                    }
                }
                '\x04' => {}
                _ => text.push(c),
            }
        }
        let (entered, unfinished) = text.split_at(line_start);
        if unfinished.len() > MAX_LINE_BYTES {
            return Err(format!(
                "input rejected: a line typed into a shell may be at most {MAX_LINE_BYTES} bytes long"
            ));
        }
        // The end of input runs an unfinished line too, so it is checked as it stands.
        for source in [entered, unfinished] {
            let script = Script::from_source(source);
            if script.too_deep {
                return Err("input rejected: it is too long or nested too deeply to check".to_owned());
            }
            let hits = script.parts.iter().flat_map(|part| restrictions(rules, part));
            let command = shorten(source.trim());
            match hits.filter(|hit| hit.certainty == Certainty::Certain).max_by_key(|hit| hit.forbids()) {
                Some(hit) if hit.forbids() => return Err(hit.refusal(&command)),
                Some(hit) if !self.is_approved || hit.rule.reviewers > 1 => {
                    let rule = hit.basis();
                    return Err(format!("`{command}` rejected: {rule} asks about it; run it as a command of its own"));
                }
                _ => {}
            }
        }
        let latest = text.trim();
        if !latest.is_empty() {
            // What is typed while a push runs, such as a password, is no command. So a push stays the latest one
            // until a line of several words follows.
            if Script::from_source(latest).leaves_a_push_to_the_gate(rules) {
                self.push = Some(latest.to_owned());
            } else if latest.contains(' ') && unfinished.is_empty() {
                self.push = None;
            }
        }
        self.line = unfinished.to_owned();
        Ok(())
    }
}

//! Finds here-documents as bash does, and takes them out of a script before the grammar sees it.
//!
//! The grammar misreads many valid ones. So each operator becomes a redirection from a file, `<<'EOF'` turning into
//! `<______`, and each body becomes blanks. Nothing moves, so the tree's offsets hold for the original. This scanner
//! knows only quoting and nesting, and what it finds counts only where the tree agrees.

use std::ops::Range;

use tree_sitter::Node;

use super::word::unescape;

/// How deep quotes and substitutions may nest.
const MAX_NESTING: usize = 256;

#[derive(Debug)]
pub(super) struct Heredoc {
    /// The operator and the delimiter's word.
    pub operator: Range<usize>,
    /// The line break after which the body starts.
    newline: usize,
    pub body: Range<usize>,
    /// Where the delimiter's line ends.
    end: usize,
    /// Whether the delimiter has no quotes, so that substitutions in the body run.
    pub expands: bool,
}

/// An operator whose body has not begun.
struct Pending {
    operator: Range<usize>,
    delimiter: String,
    strips_tabs: bool,
    expands: bool,
    /// How many substitutions and quotes are open around it.
    depth: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Context {
    /// Commands, inside this many plain parentheses.
    Code(usize),
    DoubleQuotes,
    /// `${...}`.
    Braces,
    /// Arithmetic, inside this many parentheses.
    Arithmetic(usize),
    /// The body of a here-document that expands.
    Body,
}

struct Scanner<'a> {
    text: &'a str,
    at: usize,
    contexts: Vec<Context>,
    pending: Vec<Pending>,
    found: Vec<Heredoc>,
}

/// The here-documents of a script, in order. `None` if they cannot be told with certainty.
pub(super) fn find(source: &str) -> Option<Vec<Heredoc>> {
    if !source.contains("<<") {
        return Some(Vec::new());
    }
    let mut scanner = Scanner::new(source, Context::Code(0));
    while scanner.at < source.len() {
        scanner.step()?;
    }
    scanner.found.sort_by_key(|heredoc| heredoc.operator.start);
    scanner.pending.is_empty().then_some(scanner.found)
}

/// The script with its here-documents taken out.
pub(super) fn without(source: &str, heredocs: &[Heredoc]) -> Option<String> {
    let mut bytes = source.as_bytes().to_vec();
    for Heredoc { operator, body, end, .. } in heredocs {
        bytes[operator.start + 1..operator.end].fill(b'_');
        bytes[body.start..*end].fill(b' ');
    }
    String::from_utf8(bytes).ok()
}

/// The scripts that the substitutions in an expanding body amount to.
pub(super) fn scripts_in(body: &str) -> Option<Vec<String>> {
    let body = join_lines(body);
    let (mut scanner, mut scripts) = (Scanner::new(&body, Context::Body), Vec::new());
    while scanner.at < body.len() {
        let start = scanner.at;
        scanner.step()?;
        while scanner.contexts.len() > 1 {
            scanner.step()?;
        }
        match body.as_bytes()[start..scanner.at.min(body.len())] {
            [b'`', .., b'`'] => scripts.push(unescape(&body[start + 1..scanner.at - 1], "$`\\")),
            [b'$', b'(' | b'{', ..] => scripts.push(format!(": \"{}\"", &body[start..scanner.at])),
            _ => {}
        }
    }
    scanner.pending.is_empty().then_some(scripts)
}

/// Removes line continuations, and no other backslash.
fn join_lines(body: &str) -> String {
    body.split_inclusive('\n').map(|line| if is_continued(line) { &line[..line.len() - 2] } else { line }).collect()
}

fn is_continued(line: &str) -> bool {
    line.strip_suffix('\n').is_some_and(|line| line.bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 1)
}

impl Heredoc {
    /// Whether the tree has this operator as a redirection, and the line break before the body between commands.
    pub fn fits(&self, root: Node<'_>) -> bool {
        let is_operator =
            root.descendant_for_byte_range(self.operator.start, self.operator.start + 1).is_some_and(|node| {
                node.kind() == "<" && node.parent().is_some_and(|parent| parent.kind() == "file_redirect")
            });
        let around = root.descendant_for_byte_range(self.newline, self.newline + 1);
        let is_between_commands = around.is_none_or(|node| {
            let kinds = "program list pipeline subshell compound_statement do_group if_statement elif_clause else_clause \
                while_statement for_statement case_statement case_item redirected_statement command_substitution \
                process_substitution";
            crate::listed(kinds, node.kind()) || node.kind() == "\n"
        });
        is_operator && is_between_commands
    }
}

impl<'a> Scanner<'a> {
    fn new(text: &'a str, context: Context) -> Self {
        Self { text, at: 0, contexts: vec![context], pending: Vec::new(), found: Vec::new() }
    }

    /// Moves past one piece of syntax.
    fn step(&mut self) -> Option<()> {
        use Context::{Arithmetic, Body, Braces, Code, DoubleQuotes};
        let text = self.text;
        let (rest, context) = (text.as_bytes().get(self.at..)?, *self.contexts.last()?);
        let is_nested = self.contexts.len() > 1;
        match (rest, context) {
            ([], _) | ([b'$', b'[', ..], _) => return None,
            ([b'\\', ..] | [b'$', b'$', ..], _) => self.at += 2,
            ([b'`', ..], _) => self.skip_to(1, b'`', true)?,
            ([b'$', b'(', b'(', ..], _) => self.open(3, Arithmetic(2))?,
            ([b'$', b'(', ..], _) | ([b'<' | b'>', b'(', ..], Code(_)) => self.open(2, Code(0))?,
            ([b'$', b'{', ..], _) => self.open(2, Braces)?,
            ([b'"', ..], DoubleQuotes) | ([b'}', ..], Braces) | ([b')', ..], Arithmetic(1)) => self.close()?,
            (_, DoubleQuotes | Body) => self.at += 1,
            ([b'"', ..], _) => self.open(1, DoubleQuotes)?,
            ([b'$', b'\'', ..], _) => self.skip_to(2, b'\'', true)?,
            ([b'\'', ..], _) => self.skip_to(1, b'\'', false)?,
            ([b'(', ..], Arithmetic(depth)) => self.replace(Arithmetic(depth + 1)),
            ([b')', ..], Arithmetic(depth)) => self.replace(Arithmetic(depth - 1)),
            ([b'(', b'(', ..], Code(_)) => self.open(2, Arithmetic(2))?,
            ([b'(', ..], Code(depth)) => self.replace(Code(depth + 1)),
            ([b')', ..], Code(0)) if is_nested => self.close()?,
            ([b')', ..], Code(depth)) => self.replace(Code(depth.saturating_sub(1))),
            ([b'#', ..], Code(_)) if super::syntax::starts_a_word(&text[..self.at]) => {
                self.at += rest.iter().take_while(|byte| **byte != b'\n').count();
            }
            ([b'<', b'<', b'<', ..], Code(_)) => self.at += 3,
            ([b'<', b'<', ..], Code(_)) => self.operator()?,
            ([b'\n', ..], Code(_)) => self.bodies()?,
            _ => self.at += 1,
        }
        Some(())
    }

    fn open(&mut self, length: usize, context: Context) -> Option<()> {
        self.at += length;
        self.contexts.push(context);
        (self.contexts.len() <= MAX_NESTING).then_some(())
    }

    /// Shells disagree on where a body is if its substitution ends before it begins.
    fn close(&mut self) -> Option<()> {
        self.at += 1;
        self.contexts.pop();
        self.pending.last().is_none_or(|pending| pending.depth <= self.contexts.len()).then_some(())
    }

    fn replace(&mut self, context: Context) {
        self.at += 1;
        self.contexts.pop();
        self.contexts.push(context);
    }

    fn skip_to(&mut self, opening: usize, closing: u8, has_escapes: bool) -> Option<()> {
        self.at += opening;
        loop {
            let byte = *self.text.as_bytes().get(self.at)?;
            self.at += if has_escapes && byte == b'\\' { 2 } else { 1 };
            if byte == closing {
                return Some(());
            }
        }
    }

    /// Reads `<<` or `<<-`, and the word after it.
    fn operator(&mut self) -> Option<()> {
        let after = &self.text[self.at + 2..];
        let word = after.strip_prefix('-').unwrap_or(after).trim_start_matches([' ', '\t']);
        let (mut delimiter, mut quote, mut expands, mut length) = (String::new(), None, true, word.len());
        let mut chars = word.char_indices();
        while let Some((offset, c)) = chars.next() {
            match (quote, c) {
                (None, ' ' | '\t' | '\n' | ';' | '&' | '|' | '<' | '>' | ')') => {
                    length = offset;
                    break;
                }
                (None, '#') if offset == 0 => return None,
                (Some('\''), '\'') | (Some('"'), '"') => quote = None,
                (_, '\n') | (None, '(') | (None | Some('"'), '$' | '`') | (Some('"'), '\\') => return None,
                (None, '\'' | '"') => (quote, expands) = (Some(c), false),
                (None, '\\') => {
                    delimiter.push(chars.next().filter(|(_, escaped)| *escaped != '\n')?.1);
                    expands = false;
                }
                _ => delimiter.push(c),
            }
        }
        if quote.is_some() || delimiter.is_empty() {
            return None;
        }
        let operator = self.at..self.text.len() - word.len() + length;
        let (strips_tabs, depth) = (after.starts_with('-'), self.contexts.len());
        self.at = operator.end;
        self.pending.push(Pending { operator, delimiter, strips_tabs, expands, depth });
        Some(())
    }

    /// Moves past a line break, and past the bodies that it begins.
    fn bodies(&mut self) -> Option<()> {
        let newline = self.at;
        self.at += 1;
        for pending in std::mem::take(&mut self.pending) {
            if pending.depth != self.contexts.len() {
                return None;
            }
            let (start, last) = (self.at, self.last_line(&pending)?);
            self.at = (last.end + 1).min(self.text.len());
            let Pending { operator, expands, .. } = pending;
            self.found.push(Heredoc { operator, newline, body: start..last.start, end: last.end, expands });
        }
        Some(())
    }

    /// The line that ends a body which starts here. As in bash, the end of the script does so too.
    fn last_line(&self, pending: &Pending) -> Option<Range<usize>> {
        let tabs: &[char] = if pending.strips_tabs { &['\t'] } else { &[] };
        let (mut at, mut joined) = (self.at, None::<String>);
        for line in self.text[self.at..].split_inclusive('\n') {
            let bare = line.strip_suffix('\n').unwrap_or(line);
            let stripped = bare.trim_start_matches(tabs);
            if pending.expands && is_continued(line) {
                joined.get_or_insert_default().push_str(&bare[..bare.len() - 1]);
            } else if let Some(start) = joined.take() {
                // Shells disagree on whether a continued line can end a body.
                let whole = start + bare;
                if stripped == pending.delimiter || whole.replace('\t', "").starts_with(&pending.delimiter) {
                    return None;
                }
            } else if stripped == pending.delimiter {
                return Some(at..at + bare.len());
            } else if pending.depth > 1 && stripped.starts_with(&pending.delimiter) && stripped.contains(')') {
                // Inside a substitution, bash takes such a line for the end, and other shells do not.
                return None;
            }
            at += line.len();
        }
        (pending.depth == 1).then_some(at..at)
    }
}

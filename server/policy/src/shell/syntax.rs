//! Parses with tree-sitter, and notices where its grammar and bash would read a script differently.

use std::cell::RefCell;
use std::ops::ControlFlow;

use tree_sitter::{Node, ParseOptions, ParseState, Parser, Tree};

use super::word::inside;

const CHUNK_BYTES: usize = 256;
const READS_PER_CHUNK: usize = 32;
const SPARE_READS: usize = 2048;
const GUESS_BYTES: usize = 512;
const GUESS_WORDS: usize = 16;

thread_local! {
    static PARSER: RefCell<Parser> = RefCell::new({
        let mut parser = Parser::new();
        parser.set_language(&tree_sitter_bash::LANGUAGE.into()).expect("the grammar is built for this tree-sitter");
        parser
    });
}

/// The tree of a script with no syntax error.
pub(super) fn parse(source: &str) -> Option<Tree> {
    // Error recovery can take quadratic time, and its result would not be trusted.
    let mut stop =
        |state: &ParseState| if state.has_error() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
    // So can the lexer, which goes back to the start of a long line for each expansion in a here-document.
    let mut reads_left = SPARE_READS + source.len() / CHUNK_BYTES * READS_PER_CHUNK;
    let mut read = |at: usize, _| {
        reads_left = reads_left.saturating_sub(1);
        let rest = if reads_left > 0 { source.as_bytes().get(at..).unwrap_or_default() } else { &[] };
        &rest[..rest.len().min(CHUNK_BYTES)]
    };
    let tree = PARSER.with_borrow_mut(|parser| {
        parser.reset();
        parser.parse_with_options(&mut read, None, Some(ParseOptions::new().progress_callback(&mut stop)))
    })?;
    (reads_left > 0 && !tree.root_node().has_error()).then_some(tree)
}

/// Whether bash reads this node as the grammar did. `in_expansion` is true inside `${...}`.
pub(super) fn agrees_with_bash(node: Node<'_>, children: &[Node<'_>], source: &str, in_expansion: bool) -> bool {
    let raw = &source[node.byte_range()];
    match node.kind() {
        "word" | "regex" | "extglob_pattern" | "raw_string" if in_expansion => !hides_substitution(raw),
        "word" => !unescaped(raw).any(|(_, c)| " \t\n;&|<>()`'\"".contains(c)),
        "regex" | "extglob_pattern" => !hides_substitution(raw) && !raw.contains('\n') && !raw.contains(" ]]"),
        "string_content" => !hides_substitution(raw),
        "simple_expansion" => !raw.trim_start().contains(char::is_whitespace),
        "ansi_c_string" => !unescaped(inside(raw, 2)).any(|(_, c)| c == '\''),
        "comment" => starts_a_word(&source[..node.start_byte()]),
        "``" => false,
        "command" | "declaration_command" | "unset_command" | "file_redirect" | "herestring_redirect" => {
            children.windows(2).all(|pair| is_blank(&source[pair[0].end_byte()..pair[1].start_byte()]))
                && children.iter().all(|child| child.kind() != "regex")
        }
        // Each one that could be read has been taken out.
        "heredoc_redirect" => false,
        _ => true,
    }
}

/// The characters that no backslash protects.
pub(super) fn unescaped(text: &str) -> impl Iterator<Item = (usize, char)> {
    let mut escaped = false;
    text.char_indices().filter(move |(_, c)| {
        let protected = escaped;
        escaped = !protected && *c == '\\';
        !protected
    })
}

fn hides_substitution(text: &str) -> bool {
    unescaped(text)
        .any(|(at, c)| c == '`' || c == '$' && text[at + 1..].trim_start_matches("\\\n").starts_with(['(', '[', '{']))
}

fn is_blank(gap: &str) -> bool {
    gap.split("\\\n").all(|piece| piece.chars().all(|c| c == ' ' || c == '\t'))
}

/// Whether a `#` after `before` opens a comment.
pub(super) fn starts_a_word(before: &str) -> bool {
    let mut chars = before.trim_end_matches("\\\n").chars().rev();
    chars.next().is_none_or(|c| " \t\n;&|(".contains(c)) && chars.next() != Some('\\')
}

/// Splits text that could not be parsed into whatever might be a command, erring towards too many: quoted text may
/// be a script, so a command may start at any opening quote. `None` if there are too many.
pub(super) fn guess_commands(source: &str, most: usize) -> Option<Vec<Vec<String>>> {
    let mut commands = Vec::new();
    for piece in source.replace("\\\n", "").split(|c| "\n;&|()`".contains(c)).filter(|piece| !piece.trim().is_empty()) {
        commands.extend(shlex::split(piece));
        let quotes = piece.match_indices(['\'', '"']).map(|(at, _)| at);
        for start in quotes.filter(|at| piece[..*at].ends_with([' ', '\t', '=', '<'])).chain([0]) {
            let guess = piece[start..].trim_start();
            let guess = &guess[..guess.floor_char_boundary(GUESS_BYTES)];
            let unquoted = guess.replace(['\'', '"', '\\'], "").replace(['{', ',', '}', '<', '>'], " ");
            let guess: Vec<_> = unquoted.split_whitespace().take(GUESS_WORDS).map(str::to_owned).collect();
            if commands.last() != Some(&guess) {
                commands.push(guess);
            }
            if commands.len() > most {
                return None;
            }
        }
    }
    Some(commands)
}

/// How many of these nodes make up the first word. The grammar splits a word at a line continuation.
pub(super) fn word_length(nodes: &[Node<'_>], source: &str) -> usize {
    let touching = |pair: &&[Node<'_>]| {
        source
            .get(pair[0].end_byte()..pair[1].start_byte())
            .is_some_and(|gap| gap.trim_start_matches("\\\n").is_empty())
    };
    nodes.len().min(1) + nodes.windows(2).take_while(touching).count()
}

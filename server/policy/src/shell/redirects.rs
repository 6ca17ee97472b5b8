//! What a command's redirections read and write.

use tree_sitter::Node;

use super::heredocs::Heredoc;
use super::part::{Part, shorten};
use super::syntax;
use super::walk::{children, words};
use super::word::{Shape, Word};
use crate::listed;

const NOT_FILES: &str = "/dev/null /dev/stdout /dev/stderr /dev/tty /dev/fd/1 /dev/fd/2";

#[derive(Default)]
pub(super) struct Redirects<'tree> {
    /// Words of the command that the grammar files under a redirection, as `b` in `a >f b`.
    pub arguments: Vec<Node<'tree>>,
    pub stdin: Option<String>,
    writes: Option<String>,
    objection: Option<String>,
}

impl<'tree> Redirects<'tree> {
    pub fn read(nodes: &[Node<'tree>], source: &str, heredocs: &[Heredoc]) -> Self {
        let mut redirects = Self::default();
        for node in nodes {
            redirects.add(*node, source, heredocs);
        }
        redirects
    }

    pub fn apply_to(&mut self, part: &mut Part) {
        part.writes = self.writes.take();
        if let Some(why) = self.objection.take() {
            part.obstruct(|| why);
        }
    }

    /// Why these redirections need a question of their own, when they belong to no simple command.
    pub fn objection_alone(self) -> Option<String> {
        self.objection.or(self.writes.map(|file| format!("it writes to {file}")))
    }

    fn add(&mut self, node: Node<'tree>, source: &str, heredocs: &[Heredoc]) {
        let pieces = children(node);
        match node.kind() {
            // The script is not trusted if one of these is left.
            "heredoc_redirect" => {}
            "herestring_redirect" => {
                self.stdin = words(&pieces[pieces.len().saturating_sub(1)..], source).pop().map(|word| word.text);
            }
            _ => {
                let Some(at) = pieces.iter().position(|piece| !piece.is_named()) else { return };
                let operator = pieces[at].kind();
                let rest = &pieces[at + 1..];
                let target_length = if operator.ends_with('-') { 0 } else { syntax::word_length(rest, source) };
                let (target, arguments) = rest.split_at(target_length);
                self.arguments.extend(arguments);
                if let Ok(found) = heredocs.binary_search_by_key(&pieces[at].start_byte(), |it| it.operator.start) {
                    self.stdin = Some(source[heredocs[found].body.clone()].to_owned());
                    return;
                }
                for target in words(target, source) {
                    self.open(operator, &target);
                }
            }
        }
    }

    fn open(&mut self, operator: &str, target: &Word) {
        let path = target.text.as_str();
        let descriptor = operator.ends_with('&') && (path == "-" || path.parse::<u32>().is_ok());
        if descriptor && path.len() > 1 {
            // Shells keep the descriptors above 9 for themselves, and the `bash` tool passes its state through one.
            self.objection = Some(format!("it uses the shell's own descriptor {}", shorten(path)));
        }
        if descriptor || listed(NOT_FILES, path) {
            return;
        }
        if path.starts_with("/dev/tcp/") || path.starts_with("/dev/udp/") {
            self.objection = Some(format!("it connects to {}", shorten(path)));
        } else if operator.contains('>') {
            self.writes = Some(shorten(path));
            if !is_ordinary_output(target) {
                self.objection = Some(format!("it writes to {}, which is not a plain output file", shorten(path)));
            }
        }
    }
}

pub(super) fn is_redirect(node: &Node<'_>) -> bool {
    node.kind().ends_with("_redirect")
}

/// Whether a rule for a command also lets it write to `target`, which must be beneath the current folder or in `/tmp`.
/// Names with a leading dot are left out: they are `..`, and the files that configure shells and git.
fn is_ordinary_output(target: &Word) -> bool {
    let relative = target.text.strip_prefix("/tmp/").unwrap_or(&target.text);
    target.shape == Shape::Literal
        && !relative.starts_with('/')
        && relative.split('/').all(|name| name == "." || !name.starts_with('.'))
}

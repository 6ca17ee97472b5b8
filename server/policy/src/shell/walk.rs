//! Walks a syntax tree and hands every command in it to the splitter.

use std::mem::take;

use tree_sitter::Node;

use super::heredocs::Heredoc;
use super::part::{Part, Role, shorten};
use super::redirects::{Redirects, is_redirect};
use super::splitter::{Place, Splitter};
use super::word::{Word, inside, unescape};
use super::{syntax, variables};

/// A node that is still to be visited. The stack is explicit because `a && b && ...` is as deep as it is long.
struct Visit<'tree> {
    node: Node<'tree>,
    place: Place,
    /// Redirections that the grammar hung on an enclosing statement, but that belong to its last command.
    redirects: Vec<Node<'tree>>,
    in_expansion: bool,
}

/// A script, and what the grammar was given in its place.
pub(super) struct Source<'a> {
    pub text: &'a str,
    pub parsed: &'a str,
    pub heredocs: &'a [Heredoc],
}

struct Walk<'a> {
    splitter: &'a mut Splitter,
    source: &'a str,
    parsed: &'a str,
    heredocs: &'a [Heredoc],
    agrees_with_bash: bool,
}

/// Hands every command in a tree to the splitter, and returns whether the tree can be trusted to show them all.
pub(super) fn walk(splitter: &mut Splitter, root: Node<'_>, source: Source<'_>, place: &Place) -> bool {
    let Source { text, parsed, heredocs } = source;
    let mut walk = Walk { splitter, source: text, parsed, heredocs, agrees_with_bash: true };
    let mut stack = vec![Visit { node: root, place: place.clone(), redirects: Vec::new(), in_expansion: false }];
    while let Some(visit) = stack.pop()
        && walk.splitter.may_read(&visit.place, 0)
    {
        walk.visit(visit, &mut stack);
    }
    walk.agrees_with_bash
}

impl Walk<'_> {
    fn visit<'tree>(&mut self, mut visit: Visit<'tree>, stack: &mut Vec<Visit<'tree>>) {
        let (node, kind) = (visit.node, visit.node.kind());
        let mut inner = children(node);
        self.agrees_with_bash &= syntax::agrees_with_bash(node, &inner, self.parsed, visit.in_expansion);
        // The child to which this node's redirections really belong.
        let mut redirected = None;
        match kind {
            "redirected_statement" => {
                visit.redirects.extend(inner.iter().filter(|child| is_redirect(child)));
                redirected = node.child_by_field_name("body");
            }
            "list" | "pipeline" | "negated_command" => redirected = inner.last().copied(),
            "command" | "declaration_command" | "unset_command" => {
                self.command(node, &inner, take(&mut visit.redirects), &visit.place);
                // The assignments have been judged with their command, so only their values are left.
                let values = |child| if is_assignment(&child) { children(child) } else { vec![child] };
                inner = inner.into_iter().flat_map(values).collect();
            }
            "command_substitution" => {
                if self.reread_backticks(node, &visit.place) {
                    return;
                }
                visit.redirects.extend(inner.iter().filter(|child| is_redirect(child)));
            }
            _ => self.syntax(node, &inner, &visit.place),
        }
        if redirected.is_none()
            && let Some(why) = Redirects::read(&visit.redirects, self.source, self.heredocs).objection_alone()
        {
            self.obstacle(visit.redirects[0], why, &visit.place);
        }
        let nests =
            matches!(kind, "command_substitution" | "process_substitution" | "expansion" | "array" | "subscript");
        let place = if nests { visit.place.deeper() } else { visit.place };
        let in_expansion = kind == "expansion" || visit.in_expansion && !kind.ends_with("_substitution");
        for child in inner.into_iter().rev().filter(|child| child.is_named() || child.kind() == "``") {
            let redirects = if redirected == Some(child) { take(&mut visit.redirects) } else { Vec::new() };
            stack.push(Visit { node: child, place: place.clone(), redirects, in_expansion });
        }
    }

    fn command<'tree>(&mut self, node: Node<'tree>, inner: &[Node<'tree>], mut outer: Vec<Node<'tree>>, place: &Place) {
        let end = outer.iter().map(Node::end_byte).max();
        let mut part = Part { span: node.start_byte()..end.unwrap_or(node.end_byte()), ..Part::default() };
        outer.extend(inner.iter().filter(|child| is_redirect(child)));
        let mut redirects = Redirects::read(&outer, self.source, self.heredocs);
        let mut pieces: Vec<Node<'_>> =
            inner.iter().filter(|child| !is_redirect(child) && child.kind() != "subshell").copied().collect();
        let prefixes = pieces.iter().take_while(|piece| is_assignment(piece)).count();
        pieces.append(&mut redirects.arguments);
        pieces.sort_by_key(Node::start_byte);
        let (prefixes, pieces) = pieces.split_at(prefixes);
        if let Some(why) = words(prefixes, self.source).iter().find_map(variables::objection) {
            part.obstruct(|| why);
        }
        part.words = words(pieces, self.source);
        redirects.apply_to(&mut part);
        // After `!` or `time`, the grammar takes the start of a compound command for a program.
        let first = part.words.iter().find(|word| !crate::listed("time -p ! coproc", &word.text));
        self.agrees_with_bash &=
            first.is_some_and(|word| !crate::listed("{ if while until for select case function", &word.text));
        self.splitter.command(part, redirects.stdin.as_deref(), place);
    }

    /// Handles the constructs other than commands that can change what runs.
    fn syntax(&mut self, node: Node<'_>, inner: &[Node<'_>], place: &Place) {
        let raw = &self.source[node.byte_range()];
        match node.kind() {
            "variable_assignment" | "for_statement" => {
                let Some(variable) = inner.iter().find(|child| child.is_named()) else { return };
                let name = &self.source[variable.byte_range()];
                if variable.kind() != "subscript" && !variables::is_free(name) {
                    let shown = if is_assignment(&node) { node } else { *variable };
                    self.obstacle(shown, variables::why_sensitive(&shorten(name)), place);
                }
            }
            "function_definition" => self.obstacle(node, "it defines a function".to_owned(), place),
            "test_command" => self.test(node, place),
            "c_style_for_statement" => self.evaluation(node, place),
            "compound_statement" if raw.starts_with("((") => self.evaluation(node, place),
            "arithmetic_expansion" | "subscript" | "array" | "expansion" if evaluates(node.kind(), raw) => {
                self.evaluation(node, place);
            }
            _ => {}
        }
    }

    /// Adds a `[ ... ]` or `[[ ... ]]` as a command. The grammar reads it as an expression.
    fn test(&mut self, node: Node<'_>, place: &Place) {
        let (mut pieces, mut stack) = (Vec::new(), vec![node]);
        while let Some(next) = stack.pop() {
            let kind = next.kind();
            if next == node || kind.ends_with("_expression") && kind != "brace_expression" {
                stack.extend(children(next).into_iter().rev());
            } else {
                pieces.push(next);
            }
        }
        // Between single brackets these characters keep their meaning to the shell.
        let is_operator = |piece: &Node<'_>| {
            let bare =
                !piece.is_named() || matches!(piece.kind(), "regex" | "extglob_pattern" | "redirected_statement");
            bare && self.source[piece.byte_range()].contains(|c| " ;&|<>()".contains(c))
        };
        let raw = &self.source[node.byte_range()];
        self.agrees_with_bash &= raw.starts_with("[[ ")
            || raw.starts_with("[ ") && !pieces.iter().any(is_operator) && !raw.replace("\\\n", "").contains('\n');
        let part = Part { span: node.byte_range(), words: words(&pieces, self.source), ..Part::default() };
        self.splitter.command(part, None, place);
    }

    /// Parses the text between backticks again if it has backslashes, and returns whether it did. Bash removes one
    /// level of them before it parses that text, and the grammar does not.
    fn reread_backticks(&mut self, node: Node<'_>, place: &Place) -> bool {
        let raw = self.source[node.byte_range()].trim_start().trim_start_matches('$');
        if !raw.starts_with('`') {
            return false;
        }
        let body = inside(raw, 1);
        self.agrees_with_bash &= !syntax::unescaped(body).any(|(_, c)| c == '`');
        let escaped = body.contains('\\');
        if escaped {
            self.splitter.script(&unescape(body, "$`\\"), &place.inside(&node.byte_range(), false));
        }
        escaped
    }

    fn obstacle(&mut self, node: Node<'_>, why: String, place: &Place) {
        self.splitter.obstacle(&node.byte_range(), &self.source[node.byte_range()], why, place);
    }

    fn evaluation(&mut self, node: Node<'_>, place: &Place) {
        let words = vec![Word::literal(&shorten(&self.source[node.byte_range()]))];
        self.splitter.push(Part { span: node.byte_range(), words, role: Role::Evaluation, ..Part::default() }, place);
    }
}

/// Whether bash will treat a variable's value as arithmetic, as a name or as a prompt, each of which can run a
/// command, or will assign to a variable in passing.
fn evaluates(kind: &str, raw: &str) -> bool {
    let names_variable = |text: &str| text.contains(|c: char| c.is_alphabetic() || "_$`".contains(c));
    match kind {
        "arithmetic_expansion" => names_variable(raw.trim_start().trim_start_matches('$')),
        "subscript" => {
            raw.split_once('[').is_some_and(|(name, index)| !variables::is_free(name) || names_variable(index))
        }
        "array" => raw.contains("]="),
        _ => {
            let body = inside(raw.trim_start(), 2);
            let operator = body.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "_#*[]".contains(c));
            let operator = operator.trim_start_matches("@]").trim_start_matches('@');
            let offset = operator.strip_prefix(':').filter(|rest| !rest.starts_with(['-', '+', '?']));
            operator.starts_with(['!', '=', 'P'])
                || offset.is_some_and(|rest| rest.starts_with('=') || names_variable(rest))
        }
    }
}

fn is_assignment(node: &Node<'_>) -> bool {
    node.kind() == "variable_assignment"
}

pub(super) fn children(node: Node<'_>) -> Vec<Node<'_>> {
    if node.child_count() == 0 { Vec::new() } else { node.children(&mut node.walk()).collect() }
}

pub(super) fn words(mut nodes: &[Node<'_>], source: &str) -> Vec<Word> {
    let mut words = Vec::with_capacity(nodes.len());
    while !nodes.is_empty() {
        let (pieces, rest) = nodes.split_at(syntax::word_length(nodes, source));
        let mut word = Word::default();
        for piece in pieces {
            word.read(*piece, source);
        }
        match word.expand_braces(&source[pieces[0].start_byte()..pieces[pieces.len() - 1].end_byte()]) {
            Some(expanded) => words.extend(expanded),
            None => words.push(word.finish()),
        }
        nodes = rest;
    }
    words
}

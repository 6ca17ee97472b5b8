//! Colours source code line by line: comments, strings, numbers and keywords. A diff has only parts of a file, so this
//! works from a table of each language's marks and needs no grammar. A wrong guess changes a colour, and hides nothing.

use std::{fmt::Write, ops::Range};

use super::text::code;

/// A longer line is minified or data, and is left plain.
const LONGEST_LINE: usize = 2000;
const COMMENT: &str = "comment";
const STRING: &str = "string";

/// What lies between two marks.
struct Enclosed {
    open: &'static str,
    close: &'static str,
    class: &'static str,
    spans_lines: bool,
}

const fn on_one_line(mark: &'static str) -> Enclosed {
    Enclosed { open: mark, close: mark, class: STRING, spans_lines: false }
}

const fn over_lines(open: &'static str, close: &'static str, class: &'static str) -> Enclosed {
    Enclosed { open, close, class, spans_lines: true }
}

const DOUBLE: Enclosed = on_one_line("\"");
const SINGLE: Enclosed = on_one_line("'");
const BLOCK: Enclosed = over_lines("/*", "*/", COMMENT);

struct Language {
    /// Extensions and whole names of files, between spaces.
    files: &'static str,
    line_comment: Option<&'static str>,
    enclosed: &'static [Enclosed],
    keywords: &'static str,
}

const LANGUAGES: &[Language] = &[
    Language {
        files: "rs",
        line_comment: Some("//"),
        enclosed: &[BLOCK, DOUBLE],
        keywords: "as async await break const continue crate dyn else enum extern false fn for if impl in let loop match mod \
            move mut pub ref return self Self static struct super trait true type unsafe use where while",
    },
    Language {
        files: "js mjs cjs jsx ts mts cts tsx vue svelte",
        line_comment: Some("//"),
        enclosed: &[BLOCK, DOUBLE, SINGLE, on_one_line("`")],
        keywords: "as async await break case catch class const continue default delete do else enum export extends false \
            finally for from function if implements import in instanceof interface let new null of return static super \
            switch this throw true try type typeof undefined var void while yield",
    },
    Language {
        files: "go",
        line_comment: Some("//"),
        enclosed: &[BLOCK, DOUBLE, SINGLE, on_one_line("`")],
        keywords: "break case chan const continue default defer else false for func go goto if import interface map nil \
            package range return select struct switch true type var",
    },
    Language {
        files: "c h cc cpp cxx hpp cs java kt kts scala swift dart php proto zig",
        line_comment: Some("//"),
        enclosed: &[BLOCK, DOUBLE, SINGLE],
        keywords: "abstract auto bool break case catch char class const continue default define do double else enum extends \
            extern false final float for fun func function if implements import include int interface let long namespace new \
            null nullptr override package private protected public return sizeof static struct switch template this throw \
            true try typedef unsigned using val var virtual void while",
    },
    Language {
        files: "py pyi bzl",
        line_comment: Some("#"),
        enclosed: &[over_lines("\"\"\"", "\"\"\"", STRING), over_lines("'''", "'''", STRING), DOUBLE, SINGLE],
        keywords: "and as assert async await break class continue def del elif else except False finally for from global if \
            import in is lambda None nonlocal not or pass raise return True try while with yield",
    },
    Language {
        files: "rb rake ex exs Gemfile Rakefile",
        line_comment: Some("#"),
        enclosed: &[DOUBLE, SINGLE],
        keywords: "and begin case class def defmodule do else elsif end ensure false if module nil not or require rescue \
            return self true unless until when while yield",
    },
    Language {
        files: "sh bash zsh mk Makefile Dockerfile",
        line_comment: Some("#"),
        enclosed: &[DOUBLE, SINGLE],
        keywords: "case do done elif else esac export fi for function if in local return then until while ARG CMD COPY \
            ENTRYPOINT ENV EXPOSE FROM RUN USER WORKDIR",
    },
    Language {
        files: "sql",
        line_comment: Some("--"),
        enclosed: &[BLOCK, SINGLE],
        keywords: "add alter and as by create delete drop from group index insert into join not null on or order select set \
            table update values where ADD ALTER AND AS BY CREATE DELETE DROP FROM GROUP INDEX INSERT INTO JOIN NOT NULL ON OR \
            ORDER SELECT SET TABLE UPDATE VALUES WHERE",
    },
    Language {
        files: "toml yaml yml ini cfg conf env tf",
        line_comment: Some("#"),
        enclosed: &[DOUBLE, SINGLE],
        keywords: "true false null",
    },
    Language { files: "json jsonl jsonc", line_comment: Some("//"), enclosed: &[DOUBLE], keywords: "true false null" },
    Language {
        files: "css scss less",
        line_comment: None,
        enclosed: &[BLOCK, DOUBLE, SINGLE],
        keywords: "important media import",
    },
    Language {
        files: "html htm xml svg",
        line_comment: None,
        enclosed: &[over_lines("<!--", "-->", COMMENT), DOUBLE],
        keywords: "",
    },
];

/// The length of `text` up to the end of the first `close` that no backslash escapes.
fn closed_at(text: &str, enclosed: &Enclosed) -> Option<usize> {
    let is_escaped = |at: usize| text[..at].bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 1;
    let mut ends = text.match_indices(enclosed.close).filter(|(at, _)| enclosed.class == COMMENT || !is_escaped(*at));
    ends.next().map(|(at, close)| at + close.len())
}

/// Paints the consecutive lines of one file.
#[derive(Clone, Copy)]
pub struct Painter {
    language: Option<&'static Language>,
    /// The comment or string that an earlier line left open.
    open: Option<&'static Enclosed>,
}

impl Painter {
    pub fn for_file(path: &str) -> Self {
        let ending = path.rsplit(['/', '.']).next().unwrap_or_default();
        Self { language: LANGUAGES.iter().find(|it| it.files.split(' ').any(|known| known == ending)), open: None }
    }

    /// The length and the class of the token that `rest` starts with.
    fn token(&mut self, language: &'static Language, rest: &str, follows_space: bool) -> (usize, Option<&'static str>) {
        let opening = || language.enclosed.iter().find(|it| rest.starts_with(it.open)).map(|it| (it, it.open.len()));
        if let Some((enclosed, start)) = self.open.take().map(|open| (open, 0)).or_else(opening) {
            return match closed_at(&rest[start..], enclosed) {
                Some(length) => (start + length, Some(enclosed.class)),
                None if enclosed.spans_lines => {
                    self.open = Some(enclosed);
                    (rest.len(), Some(enclosed.class))
                }
                None => (start, None),
            };
        }
        // In a shell, a `#` within a word is no comment.
        if language.line_comment.is_some_and(|mark| rest.starts_with(mark) && (follows_space || mark != "#")) {
            return (rest.len(), Some(COMMENT));
        }
        let word =
            rest.split(|character: char| !character.is_alphanumeric() && character != '_').next().unwrap_or(rest);
        match word.bytes().next() {
            None => (rest.ceil_char_boundary(1), None),
            Some(b'0'..=b'9') => (word.len(), Some("number")),
            Some(_) => (word.len(), language.keywords.split(' ').any(|known| known == word).then_some("keyword")),
        }
    }

    /// The stretches of a line that have one class, each as its end.
    fn stretches(&mut self, line: &str) -> Vec<(usize, Option<&'static str>)> {
        let Some(language) = self.language.filter(|_| line.len() <= LONGEST_LINE) else {
            return vec![(line.len(), None)];
        };
        let (mut stretches, mut done) = (Vec::new(), 0);
        while done < line.len() {
            let (length, class) = self.token(language, &line[done..], done == 0 || line[..done].ends_with([' ', '\t']));
            done += length;
            stretches.pop_if(|(_, last)| *last == class);
            stretches.push((done, class));
        }
        stretches
    }

    /// The next line as HTML, with the `changed` stretches marked. Those are in order, and do not overlap.
    pub fn line(&mut self, line: &str, changed: &[Range<usize>]) -> String {
        let (mut html, mut done) = (String::new(), 0);
        for (end, class) in self.stretches(line) {
            while done < end {
                let next = changed.iter().find(|range| range.end > done);
                let is_changed = next.is_some_and(|range| range.start <= done);
                let stop = next.map_or(end, |range| end.min(if is_changed { range.end } else { range.start }));
                let (piece, tag) = (code(&line[done..stop]).0, if is_changed { "mark" } else { "span" });
                // Writing to a string cannot fail.
                _ = match class {
                    Some(class) => write!(html, "<{tag} class=\"{class}\">{piece}</{tag}>"),
                    None if is_changed => write!(html, "<mark>{piece}</mark>"),
                    None => write!(html, "{piece}"),
                };
                done = stop;
            }
        }
        html
    }
}

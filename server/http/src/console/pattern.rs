//! A rule's prefix as one line: words quoted as in a shell, with a bare `|` between alternatives.

use tollgate_model::Result;
use tollgate_policy::Token;

use super::{decide::split_words, text};

pub fn write(prefix: &[Token]) -> String {
    let quoted = |word: &String| text::words(std::slice::from_ref(word));
    let token = |token: &Token| match token {
        Token::Word(word) => quoted(word),
        Token::AnyOf(words) => words.iter().map(quoted).collect::<Vec<_>>().join("|"),
    };
    prefix.iter().map(token).collect::<Vec<_>>().join(" ")
}

pub fn read(pattern: &str) -> Result<Vec<Token>> {
    // The empty quotes make a word of a piece that is empty, or that starts like a comment.
    let unquoted = |piece: &str| split_words("pattern", &format!("''{piece}")).map(|words| words.concat());
    let token = |word: &str| match split_outside_quotes(word, &['|'])[..] {
        [only] => unquoted(only).map(Token::Word),
        ref several => several.iter().copied().map(unquoted).collect::<Result<_>>().map(Token::AnyOf),
    };
    split_outside_quotes(pattern, &[' ', '\t', '\n']).into_iter().filter(|word| !word.is_empty()).map(token).collect()
}

/// Splits at the separators that are neither quoted nor escaped. The pieces keep their quotes.
fn split_outside_quotes<'a>(text: &'a str, separators: &[char]) -> Vec<&'a str> {
    let (mut quote, mut is_escaped) = (None, false);
    let is_separator = |character: char| {
        match (std::mem::take(&mut is_escaped), quote, character) {
            (true, ..) => {}
            (_, None | Some('"'), '\\') => is_escaped = true,
            (_, None, '"' | '\'') => quote = Some(character),
            (_, None, _) => return separators.contains(&character),
            (_, Some(open), _) if open == character => quote = None,
            _ => {}
        }
        false
    };
    text.split(is_separator).collect()
}

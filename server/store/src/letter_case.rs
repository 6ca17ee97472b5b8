//! Compares text without regard to case. PostgreSQL's `lower` knows only ASCII in the locale `C`.

/// The text in small letters, each mapped by itself, so that a part of a word folds as it does within the word.
pub(crate) fn folded(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    text.to_lowercase().replace('ς', "σ")
}

/// The two arguments with which SQL's `translate` folds the letters of `folded` that `lower` may leave alone.
pub(crate) fn capitals_of(folded: &str) -> (String, String) {
    let letters = folded.chars().filter(|letter| !letter.is_ascii());
    let pairs = letters.filter_map(|small| match small.to_uppercase().collect::<Vec<_>>()[..] {
        [capital] => Some((capital, small)),
        _ => None,
    });
    pairs.chain([('ς', 'σ')]).unzip()
}

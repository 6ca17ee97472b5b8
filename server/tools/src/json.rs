//! JSON from outside: what JavaScript and Python write, and how deep it may nest.

use std::borrow::Cow;

use serde_json::Value;

/// How deep arguments, results and schemas may nest. They are stored and listed inside other documents, and many
/// parsers, ours too, give up at 128 levels.
pub(crate) const MAX_DEPTH: usize = 64;

/// How many values one document may hold. Each takes about a hundred bytes once parsed, however short its text is.
const MAX_VALUES: usize = 500_000;

const ESCAPE_BYTES: usize = br"\uD83D".len();

/// Replaces each half of a surrogate pair that stands alone, as one does where a string was cut inside an emoji.
pub fn well_formed(json: &[u8]) -> Cow<'_, [u8]> {
    let unit = |at: usize| {
        let digits = json.get(at..at + ESCAPE_BYTES)?.strip_prefix(br"\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let (mut repaired, mut next) = (Cow::Borrowed(json), 0);
    for at in memchr::memchr_iter(b'\\', json) {
        if at < next {
            continue;
        }
        next = at + 2;
        match unit(at) {
            Some(0xD800..=0xDBFF) if matches!(unit(at + ESCAPE_BYTES), Some(0xDC00..=0xDFFF)) => next += ESCAPE_BYTES,
            Some(0xD800..=0xDFFF) => repaired.to_mut()[at..at + ESCAPE_BYTES].copy_from_slice(br"\uFFFD"),
            _ => {}
        }
    }
    repaired
}

/// Refuses a document that would take far more memory than its length suggests. It need not be valid.
pub fn check_value_count(json: &[u8]) -> Result<(), String> {
    let is_mark = |byte: &u8| matches!(byte, b',' | b'[' | b'{');
    if json.len() <= MAX_VALUES {
        return Ok(());
    }
    let (mut rest, mut values) = (json, 0);
    while !rest.is_empty() {
        let outside = memchr::memchr(b'"', rest).unwrap_or(rest.len());
        values += rest[..outside].iter().filter(|byte| is_mark(byte)).count();
        rest = after_string(rest.get(outside + 1..).unwrap_or_default());
    }
    if values > MAX_VALUES {
        Err(format!("JSON may hold {MAX_VALUES} values; pass so many as a string"))
    } else {
        Ok(())
    }
}

/// What follows the string whose opening quote came just before `json`.
fn after_string(mut json: &[u8]) -> &[u8] {
    while let Some(at) = memchr::memchr2(b'"', b'\\', json) {
        if json[at] == b'"' {
            return &json[at + 1..];
        }
        json = json.get(at + 2..).unwrap_or_default();
    }
    &[]
}

pub(crate) fn is_too_deep(value: &Value) -> bool {
    depth(value) > MAX_DEPTH
}

pub(crate) fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

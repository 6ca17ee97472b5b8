//! How a call's result is kept.
//!
//! A command's output is in its `call.output` events, in its result and in the item for the model. It is stored once, in
//! the events, and the other two quote it: a mark and a number stand for the text of one event.
//! The model reads output as a terminal shows it, so its item may quote only some stretches of an event.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::value::RawValue;
use tollgate_model::{EventData, NewEvent, Result, events::CallOutput};

use crate::{
    documents::as_in_json,
    packing::{Dictionary, pack, unpack},
    rows,
};

/// Marks a quote. JSON never holds it unescaped.
const QUOTE: char = '\u{1}';
/// Marks a quote in JSON that is itself the text of a string, and so is escaped twice.
const ESCAPED_QUOTE: char = '\u{2}';
/// Follows a quote's number if it is of a stretch: `START,END;` are its bytes in the text as the quote spells it.
const STRETCH: char = '\u{3}';
/// The character after a mark is this one plus the number of the event, counted back from the call's last.
const FIRST_NUMBER: u32 = '0' as u32;
/// Once this many events can be quoted, later steps add none. Each costs a search, and a look-up on every read.
const MOST_QUOTED: usize = 256;
/// A text that is shorter than this is not worth a quote.
const SHORTEST_QUOTE: usize = 16;
const SHORTEST_STRETCH: usize = 64;
/// How much output is searched for stretches. An item holds only a small part of more than this.
const MOST_SEARCHED_BYTES: usize = 256 << 10;

/// The texts of a call's output events that its result may quote, oldest first, as JSON spells them.
#[derive(Default)]
pub struct Printed {
    texts: Vec<String>,
    is_closed: bool,
}

/// The text of an output event, as its JSON spells it.
fn text_of(data: &str) -> Option<&str> {
    #[derive(Deserialize)]
    struct Output<'a> {
        #[serde(borrow)]
        text: &'a RawValue,
    }
    serde_json::from_str::<Output>(data).ok()?.text.get().strip_prefix('"')?.strip_suffix('"')
}

fn outputs(events: &[NewEvent]) -> impl Iterator<Item = &NewEvent> {
    events.iter().filter(|event| event.kind == CallOutput::KIND)
}

impl Printed {
    pub(crate) const NOTHING: &Self = &Self { texts: Vec::new(), is_closed: false };

    /// Whether the result may quote these events, which are those of the next step.
    pub(crate) fn takes(&self, events: &[NewEvent]) -> bool {
        !self.is_closed && self.texts.len() < MOST_QUOTED && outputs(events).next().is_some()
    }

    fn taken<'a>(&self, events: &'a [NewEvent]) -> Vec<&'a str> {
        if self.takes(events) { outputs(events).filter_map(|event| text_of(&event.data)).collect() } else { Vec::new() }
    }

    /// How many bytes it would hold after a step with these events.
    pub fn bytes_with(&self, events: &[NewEvent]) -> usize {
        self.texts.iter().map(String::len).chain(outputs(events).map(|event| event.data.len())).sum()
    }

    /// Takes no more texts. The result is then stored with its own copy of later output.
    pub fn close(&mut self) {
        self.is_closed = true;
    }

    /// Takes note of a step that has been stored.
    pub fn add(&mut self, events: &[NewEvent]) {
        let texts = self.taken(events);
        self.texts.extend(texts.into_iter().map(str::to_owned));
    }

    /// Packs the end of a call. `events` are those of its last step.
    pub(crate) fn pack(&self, events: &[NewEvent], item: &str, result: &str, decided_by: &str) -> Vec<u8> {
        let texts: Vec<&str> = self.texts.iter().map(String::as_str).chain(self.taken(events)).collect();
        let mut item = with_stretches(&with_quotes(item, QUOTE, &texts), QUOTE, &texts);
        // An item has one framing, so it needs only one kind of quote.
        if !item.contains(QUOTE) && item.contains(r"\\") {
            let escaped: Vec<String> = texts.iter().map(|text| as_in_json(text)).collect();
            item = with_stretches(&with_quotes(&item, ESCAPED_QUOTE, &escaped), ESCAPED_QUOTE, &escaped);
        }
        pack(Dictionary::Result, &[&item, &with_quotes(result, QUOTE, &texts), decided_by])
    }
}

/// Replaces the first occurrence of each text that overlaps no other.
fn with_quotes(document: &str, mark: char, texts: &[impl AsRef<str>]) -> String {
    let mut quotes: Vec<(usize, usize, char)> = Vec::new();
    let numbers = (FIRST_NUMBER..).filter_map(char::from_u32).take(texts.len()).collect::<Vec<_>>();
    for (text, &number) in texts.iter().map(AsRef::as_ref).zip(numbers.iter().rev()) {
        if text.len() < SHORTEST_QUOTE {
            continue;
        }
        // The next text of a stream begins where the previous one ended.
        let from = quotes.last().map_or(0, |&(_, end, _)| end);
        let found = if document[from..].starts_with(text) { Some(from) } else { document.find(text) };
        if let Some(start) = found
            && quotes.iter().all(|&(other, other_end, _)| other_end <= start || start + text.len() <= other)
        {
            quotes.push((start, start + text.len(), number));
        }
    }
    quotes.sort_unstable();
    let (mut quoted, mut from) = (String::new(), 0);
    for (start, end, number) in quotes {
        quoted.push_str(&document[from..start]);
        quoted.extend([mark, number]);
        from = end;
    }
    quoted + &document[from..]
}

/// Replaces the stretches of lines that are left of texts with control characters, which a terminal does not show.
fn with_stretches(document: &str, mark: char, texts: &[impl AsRef<str>]) -> String {
    if texts.iter().map(|text| text.as_ref().len()).sum::<usize>() > MOST_SEARCHED_BYTES {
        return document.to_owned();
    }
    // A line's end is `\n` however often it is escaped. Each line leads to the rest of its text.
    let mut lines: HashMap<&str, (char, usize, &str)> = HashMap::new();
    for (text, number) in texts.iter().rev().map(AsRef::as_ref).zip((FIRST_NUMBER..).filter_map(char::from_u32)) {
        if text.contains(r"\u00") || text.contains(r"\r") {
            let mut start = 0;
            for line in text.split_inclusive(r"\n") {
                lines.entry(line).or_insert((number, start, &text[start..]));
                start += line.len();
            }
        }
    }
    if lines.is_empty() {
        return document.to_owned();
    }
    let (mut quoted, mut rest) = (String::new(), document);
    while let Some(line) = rest.split_inclusive(r"\n").next() {
        let stretch = lines.get(line).map(|&(number, start, text)| {
            let shared = rest.chars().zip(text.chars()).take_while(|(ours, theirs)| ours == theirs);
            (number, start, shared.map(|(character, _)| character.len_utf8()).sum::<usize>())
        });
        if let Some((number, start, length)) = stretch.filter(|&(_, _, length)| length >= SHORTEST_STRETCH) {
            quoted += &format!("{mark}{number}{STRETCH}{start},{};", start + length);
            rest = &rest[length..];
        } else {
            quoted += line;
            rest = &rest[line.len()..];
        }
    }
    quoted
}

fn without_quotes(mut quoted: &str, texts: &[&str]) -> Option<String> {
    let mut document = String::new();
    // An event may have many stretches quoted, and is escaped only once.
    let mut escaped: HashMap<u32, String> = HashMap::new();
    while let Some(start) = quoted.bytes().position(|byte| [QUOTE, ESCAPED_QUOTE].contains(&byte.into())) {
        document.push_str(&quoted[..start]);
        let mut rest = quoted[start..].chars();
        let (mark, number) = (rest.next()?, u32::from(rest.next()?).checked_sub(FIRST_NUMBER)?);
        let mut text: &str = texts.iter().nth_back(number as usize)?;
        if mark == ESCAPED_QUOTE {
            text = escaped.entry(number).or_insert_with(|| as_in_json(text)).as_str();
        }
        quoted = rest.as_str();
        if let Some(stretch) = quoted.strip_prefix(STRETCH) {
            let (range, after) = stretch.split_once(';')?;
            let (from, to) = range.split_once(',')?;
            (text, quoted) = (text.get(from.parse::<usize>().ok()?..to.parse::<usize>().ok()?)?, after);
        }
        document.push_str(text);
    }
    Some(document + quoted)
}

/// The item, the result and the decider that were packed, given the `content` of the rows that they may quote.
/// `None` if they quote output that has been erased.
pub(crate) fn unpack_result(packed: &[u8], quoted_rows: &[Vec<u8>]) -> Result<Option<[String; 3]>> {
    let mut events = Vec::new();
    for content in quoted_rows {
        events.extend(rows::data_in(content)?);
    }
    let texts: Vec<&str> = events.iter().filter_map(|data| text_of(data)).collect();
    let documents: Option<Vec<String>> = unpack(packed)?.iter().map(|it| without_quotes(it, &texts)).collect();
    Ok(documents.and_then(|documents| documents.try_into().ok()))
}

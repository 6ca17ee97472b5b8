//! The reference of events, from the `events!` macro that declares them.

use syn::{
    Attribute, Field, FieldsNamed, Generics, Ident, Item, LitStr, Token,
    parse::{Parse, ParseStream},
};

use super::{
    assert_current, blocks,
    source::{Declarations, comment, name_and_argument, serde_option, written_name},
    table,
};
use crate::read;

const FILE: &str = "server/model/src/events.rs";

const INTRODUCTION: &str = "\
Streams, exports and webhooks carry these. In a stream, each is `{\"type\", \"session_id\", \"seq\", \"at\", \"data\"}`,
and the tables give the fields of `data`. A field with `?` may be left out. Ignore types and fields that you do not know.
`by` names who acted, `call` is a call's unique `id`, and `call_id` is the one that its model gave. Objects such as
`approval` are those of [the API](api.md). An [erased](../retention.md) event has `\"erased\": true`, and only its facts.

Events about tokens, sign-ins, people, rules and the configuration belong to no session. They are in `/v1/events` under
an id of their team's own. That of `default`, which also has the installation's events, is the nil session id.";

struct Event {
    meaning: String,
    kind: String,
    /// The name of its struct.
    name: String,
    fields: FieldsNamed,
}

impl Parse for Event {
    fn parse(input: ParseStream) -> syn::Result<Self> {
        let meaning = comment(&input.call(Attribute::parse_outer)?);
        let kind = input.parse::<LitStr>()?.value();
        let (_, name, _): (Token![=>], Ident, Generics) = (input.parse()?, input.parse()?, input.parse()?);
        Ok(Self { meaning, kind, name: name.to_string(), fields: input.parse()? })
    }
}

fn parse_all(input: ParseStream) -> syn::Result<Vec<Event>> {
    let mut events = Vec::new();
    while !input.is_empty() {
        events.push(input.parse()?);
    }
    Ok(events)
}

fn declared() -> Vec<Event> {
    let events = syn::parse_file(&read(FILE)).unwrap().items.into_iter().find_map(|item| match item {
        Item::Macro(used) if used.mac.path.is_ident("events") => Some(used.mac.parse_body_with(parse_all).unwrap()),
        _ => None,
    });
    events.unwrap()
}

/// The names that a field has in JSON, which are those of its own fields if it is flattened.
fn json_names(field: &Field, events: &[Event], declarations: &Declarations) -> Vec<String> {
    if serde_option(&field.attrs, "flatten").is_none() {
        let mark = if serde_option(&field.attrs, "skip_serializing_if").is_some() { "?" } else { "" };
        return vec![format!("`{}`{mark}", written_name(field))];
    }
    let name = name_and_argument(&field.ty).0;
    let of_all = |fields: Vec<&Field>| -> Vec<String> {
        fields.into_iter().flat_map(|it| json_names(it, events, declarations)).collect()
    };
    match declarations.get(&name) {
        Some(Item::Struct(inner)) => of_all(inner.fields.iter().collect()),
        Some(Item::Enum(inner)) => {
            let tag = format!("`{}`", serde_option(&inner.attrs, "tag").unwrap());
            let fields = inner.variants.iter().flat_map(|variant| &variant.fields);
            std::iter::once(tag).chain(fields.map(|field| format!("`{}`?", written_name(field)))).collect()
        }
        _ => {
            let event = events.iter().find(|event| event.name == name);
            of_all(
                event
                    .unwrap_or_else(|| panic!("{name} is in none of the files that are read"))
                    .fields
                    .named
                    .iter()
                    .collect(),
            )
        }
    }
}

#[test]
fn the_page_is_current() {
    let (events, declarations) = (declared(), Declarations::of(&["server/model/src", "server/tools/src/output.rs"]));
    let mut page = blocks([INTRODUCTION]);
    for family in tollgate_model::events::families() {
        let row = |event: &Event| {
            let fields = event.fields.named.iter().flat_map(|field| json_names(field, &events, &declarations));
            [format!("`{}`", event.kind), event.meaning.clone(), fields.collect::<Vec<_>>().join(", ")]
        };
        let rows: Vec<_> =
            events.iter().filter(|event| event.kind.split('.').next() == Some(family)).map(row).collect();
        page += &blocks([&format!("## `{family}.*`"), &table(["Type", "Meaning", "Data"], &rows)]);
    }
    assert_current("events.md", "Events reference", &page);
}

#[test]
fn every_event_is_described() {
    for event in declared() {
        assert!(!event.meaning.is_empty(), "give {} a doc comment in {FILE}", event.kind);
    }
}

//! The reference of the API: the OpenAPI document as a page to read.

use tollgate_testkit::Value;

use super::{assert_current, blocks, table};
use crate::read;

const INTRODUCTION: &str = "\
[The HTTP API](../api.md) has what all routes share, and [`openapi.json`](../openapi.json) has the exact types.
The routes come first, and then the [documents](#documents) that they take and give.";

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// A schema, and those that it is composed of in place.
fn parts(schema: &Value) -> Vec<&Value> {
    let inner = ["allOf", "oneOf"].into_iter().flat_map(|key| items(&schema[key])).flat_map(parts);
    std::iter::once(schema).chain(inner).collect()
}

/// The document that a schema refers to, or the one that it is a list of.
fn named(schema: &Value) -> Option<&str> {
    let reference = parts(schema).into_iter().find_map(|part| part["$ref"].as_str().or(part["items"]["$ref"].as_str()));
    Some(reference?.rsplit('/').next()?.trim_start_matches("List_"))
}

fn document(name: &str, schema: &Value) -> String {
    let mut rows: Vec<[String; 3]> = Vec::new();
    for (key, field) in parts(schema).into_iter().flat_map(|part| entries(&part["properties"])) {
        let meaning = parts(field).into_iter().find_map(|part| part["description"].as_str()).unwrap_or_default();
        let values = items(&field["enum"]).map(|value| format!("`{value}`")).collect::<Vec<_>>().join(", ");
        rows.push([format!("`{key}`"), named(field).map_or(values, str::to_owned), meaning.into()]);
    }
    let listed = |sentence: &str, names: Vec<&str>| {
        if names.is_empty() { String::new() } else { format!("{sentence} `{}`.", names.join("`, `")) }
    };
    let values = listed("One of", items(&schema["enum"]).map(text).collect());
    let references = parts(schema).into_iter().filter_map(|part| part["$ref"].as_str()?.rsplit('/').next());
    let shared = listed("It takes fields from", references.collect());
    let body = blocks([text(&schema["description"]), &values, &shared, &table(["Field", "Holds", "Meaning"], &rows)]);
    if body.is_empty() { body } else { blocks([&format!("### {name}"), &body]) }
}

fn route(method: &str, path: &str, operation: &Value) -> String {
    let heading = format!("### `{} {path}`", method.to_uppercase());
    let row =
        |it: &Value| [format!("`{}`", text(&it["name"])), text(&it["in"]).into(), text(&it["description"]).into()];
    let parameters: Vec<_> = items(&operation["parameters"]).filter(|it| it["in"] != "path").map(row).collect();
    let json_of = |message: &Value| named(&message["content"]["application/json"]["schema"]).map(str::to_owned);
    let body = json_of(&operation["requestBody"]).map(|name| format!(" It takes `{name}`."));
    let answer = entries(&operation["responses"]).find_map(|(_, response)| json_of(response));
    let answer = answer.map(|name| format!(" The answer holds `{name}`."));
    let summary = format!("{}.{}{}", text(&operation["summary"]), body.unwrap_or_default(), answer.unwrap_or_default());
    blocks([&heading, &summary, text(&operation["description"]), &table(["Parameter", "In", "Meaning"], &parameters)])
}

#[test]
fn the_page_is_current() {
    let api: Value = serde_json::from_str(&read("docs/openapi.json")).unwrap();
    let routes: String = entries(&api["paths"])
        .flat_map(|(path, methods)| entries(methods).map(move |(method, operation)| route(method, path, operation)))
        .collect();
    let schemas = entries(&api["components"]["schemas"]).filter(|(name, _)| !name.starts_with("List_"));
    let documents: String = schemas.map(|(name, schema)| document(name, schema)).collect();
    assert_current(
        "api.md",
        "API reference",
        &blocks([INTRODUCTION, "## Routes", &routes, "## Documents", &documents]),
    );
}

//! Rewrites a schema into one that every provider accepts: valid in draft 2020-12, with a plain object at its root.
//!
//! A provider refuses a whole request over one bad schema. What cannot be translated is dropped, which only loosens
//! what the model is shown: arguments are still checked against the original.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

use crate::naming::short_digest;

const DRAFT: &str = "https://json-schema.org/draft/2020-12/schema";
const TYPES: [&str; 7] = ["object", "array", "string", "number", "integer", "boolean", "null"];
const UNIONS: [&str; 3] = ["anyOf", "oneOf", "allOf"];
const REFUSED_AT_ROOT: [&str; 6] = ["enum", "const", "not", "if", "then", "else"];
const MAX_NAME_BYTES: usize = 64;

type Fields = Map<String, Value>;

#[derive(Debug)]
pub(super) struct Repaired {
    pub schema: Value,
    pub repairs: Vec<String>,
    /// The root's properties whose names were changed: each as shown, and as declared.
    pub renamed: Vec<(String, String)>,
}

impl Repaired {
    pub fn new(mut root: Fields) -> Self {
        let mut repairs = Vec::new();
        flatten_root(&mut root, &mut repairs);
        let renamed = rename_properties(&mut root, &mut repairs);
        let mut schema = Value::Object(root);
        each_schema(&mut schema, "#", &mut |schema, at| {
            repair(schema, &mut |what| repairs.push(format!("{at}: {what}")))
        });
        let whole = schema.clone();
        each_schema(&mut schema, "#", &mut |schema, at| {
            if let Some(fields) = schema.as_object_mut()
                && fields.get("$ref").is_some_and(|reference| target(&whole, reference).is_none())
            {
                fields.shift_remove("$ref");
                repairs.push(format!("{at}: dropped a $ref that leads to no schema within this one"));
            }
        });
        Self { schema, repairs, renamed }
    }
}

fn target<'a>(root: &'a Value, reference: &Value) -> Option<&'a Value> {
    root.pointer(reference.as_str()?.strip_prefix('#')?).filter(|target| target.is_object())
}

/// Merges what the root's unions and references allow into its properties.
fn flatten_root(root: &mut Fields, repairs: &mut Vec<String>) {
    let original = Value::Object(root.clone());
    let mut properties = Fields::new();
    let (mut branches, mut followed, mut next) = (vec![&original], HashSet::new(), 0);
    while let Some(&branch) = branches.get(next) {
        next += 1;
        branches.extend(target(&original, &branch["$ref"]).filter(|_| followed.insert(&branch["$ref"])));
        branches.extend(UNIONS.iter().filter_map(|keyword| branch[keyword].as_array()).flatten());
        for (name, schema) in branch["properties"].as_object().into_iter().flatten() {
            let known = properties.entry(name).or_insert_with(|| schema.clone());
            if known == schema {
                continue;
            }
            match known.get_mut("anyOf").and_then(Value::as_array_mut) {
                Some(options) if options.contains(schema) => {}
                Some(options) => options.push(schema.clone()),
                None => *known = json!({"anyOf": [known.take(), schema]}),
            }
        }
    }
    root.insert("properties".to_owned(), Value::Object(properties));
    if let Some(required) = target(&original, &original["$ref"]).and_then(|target| target.get("required")) {
        root.entry("required").or_insert_with(|| required.clone());
    }
    for keyword in UNIONS.into_iter().chain(["$ref"]) {
        if root.shift_remove(keyword).is_some() {
            repairs.push(format!("#: merged the branches of {keyword} into properties"));
        }
    }
    for keyword in REFUSED_AT_ROOT {
        if root.shift_remove(keyword).is_some() {
            repairs.push(format!("#: dropped {keyword}"));
        }
    }
}

/// Renames the root's properties that do not match `^[a-zA-Z0-9_.-]{1,64}$`, as Anthropic requires of them.
fn rename_properties(root: &mut Fields, repairs: &mut Vec<String>) -> Vec<(String, String)> {
    let Some(Value::Object(properties)) = root.get_mut("properties") else { return Vec::new() };
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
    let mut taken: HashSet<String> = properties.keys().cloned().collect();
    let mut renamed = Vec::new();
    for (name, schema) in std::mem::take(properties) {
        let mut shown = name.replace(|c| !is_allowed(c), "_");
        let fits = |shown: &str| (1..=MAX_NAME_BYTES).contains(&shown.len());
        if shown != name || !fits(&shown) {
            while !fits(&shown) || !taken.insert(shown.clone()) {
                let digest = short_digest(&format!("{name}{shown}"), 4);
                shown.truncate(MAX_NAME_BYTES - digest.len() - 1);
                shown = format!("{shown}_{digest}");
            }
            repairs.push(format!("#/properties: renamed {name:?} to {shown}"));
            renamed.push((shown.clone(), name));
        }
        properties.insert(shown, schema);
    }
    for name in root.get_mut("required").and_then(Value::as_array_mut).into_iter().flatten() {
        if let Some((shown, _)) = renamed.iter().find(|(_, declared)| name.as_str() == Some(declared.as_str())) {
            *name = json!(shown);
        }
    }
    renamed
}

/// Visits a schema, and then those inside it. `at` is its JSON pointer.
fn each_schema(schema: &mut Value, at: &str, visit: &mut dyn FnMut(&mut Value, &str)) {
    visit(schema, at);
    for (keyword, value) in schema.as_object_mut().into_iter().flatten() {
        match (Shape::of(keyword), value) {
            (Shape::Schema, inner) | (Shape::SchemaOrBoolean, inner @ Value::Object(_)) => {
                each_schema(inner, &format!("{at}/{keyword}"), visit);
            }
            (Shape::SchemaMap, Value::Object(named)) => {
                named.iter_mut().for_each(|(name, inner)| each_schema(inner, &format!("{at}/{keyword}/{name}"), visit));
            }
            (Shape::SchemaList, Value::Array(list)) => {
                for (index, inner) in list.iter_mut().enumerate() {
                    each_schema(inner, &format!("{at}/{keyword}/{index}"), visit);
                }
            }
            _ => {}
        }
    }
}

/// Repairs one schema's own keywords.
fn repair(schema: &mut Value, note: &mut dyn FnMut(&str)) {
    if !schema.is_object() {
        note(if schema.is_boolean() { "wrote the boolean schema as an object" } else { "replaced what is no schema" });
        *schema = if *schema == false { json!({"not": {}}) } else { json!({}) };
    }
    let Value::Object(fields) = schema else { return };
    translate_older_drafts(fields, note);
    fields.retain(|keyword, value| {
        let fits = Shape::of(keyword).fits(value);
        // Nearly every schema names an older draft, which is not worth a warning.
        if !fits && keyword != "$schema" {
            note(&format!("dropped {keyword}"));
        }
        fits
    });
    if !fields.contains_key("type") {
        let hints = [("properties", "object"), ("items", "array"), ("prefixItems", "array")];
        if let Some((_, kind)) = hints.iter().find(|(hint, _)| fields.contains_key(*hint)) {
            fields.insert("type".to_owned(), json!(kind));
            note(&format!("inferred the type {kind}"));
        }
    }
    let is_array = |kind: &Value| kind == "array" || kind.as_array().is_some_and(|k| k.contains(&json!("array")));
    if fields.get("type").is_some_and(is_array) && !fields.contains_key("items") {
        fields.insert("items".to_owned(), json!({}));
        note("added items that allow anything");
    }
}

fn translate_older_drafts(fields: &mut Fields, note: &mut dyn FnMut(&str)) {
    if fields.get("items").is_some_and(Value::is_array) {
        for (old, new) in [("items", "prefixItems"), ("additionalItems", "items")] {
            if let Some(value) = fields.shift_remove(old) {
                fields.insert(new.to_owned(), value);
            }
        }
        note("wrote the list of items as prefixItems");
    }
    for (exclusive, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        if fields.get(exclusive) == Some(&Value::Bool(true))
            && let Some(value) = fields.shift_remove(bound)
        {
            fields.insert(exclusive.to_owned(), value);
            note(&format!("wrote {exclusive} as a number"));
        }
    }
    if let Some(Value::Array(names)) = fields.get_mut("required") {
        let mut seen = HashSet::new();
        names.retain(|name| name.as_str().is_some_and(|name| seen.insert(name.to_owned())));
    }
}

/// What a keyword's value must be.
#[derive(Clone, Copy)]
enum Shape {
    Schema,
    SchemaOrBoolean,
    SchemaMap,
    SchemaList,
    Other(fn(&Value) -> bool),
}

impl Shape {
    fn of(keyword: &str) -> Self {
        Self::Other(match keyword {
            "items" | "not" | "if" | "then" | "else" | "contains" | "propertyNames" | "contentSchema" => {
                return Self::Schema;
            }
            "additionalProperties" | "unevaluatedProperties" | "unevaluatedItems" => return Self::SchemaOrBoolean,
            "properties" | "patternProperties" | "dependentSchemas" | "$defs" | "definitions" => {
                return Self::SchemaMap;
            }
            "anyOf" | "oneOf" | "allOf" | "prefixItems" => return Self::SchemaList,
            "$schema" => |value| value == DRAFT,
            // These mean something else in each draft, or change where references lead.
            "id" | "$id" | "$anchor" | "$dynamicAnchor" | "$dynamicRef" | "$recursiveAnchor" | "$recursiveRef"
            | "$vocabulary" | "dependencies" | "additionalItems" => |_| false,
            "type" => is_type,
            "pattern" => is_portable_pattern,
            "required" => are_distinct_strings,
            "dependentRequired" => |value| value.as_object().is_some_and(|all| all.values().all(are_distinct_strings)),
            "enum" => |value| value.as_array().is_some_and(|options| !options.is_empty()),
            "examples" => Value::is_array,
            "$ref" | "$comment" | "title" | "description" | "format" | "contentEncoding" | "contentMediaType" => {
                Value::is_string
            }
            "uniqueItems" | "deprecated" | "readOnly" | "writeOnly" => Value::is_boolean,
            "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" => Value::is_number,
            "multipleOf" => |value| value.as_f64().is_some_and(|number| number > 0.0),
            "minLength" | "maxLength" | "minItems" | "maxItems" | "minContains" | "maxContains" | "minProperties"
            | "maxProperties" => |value| value.as_f64().is_some_and(|count| count >= 0.0 && count.fract() == 0.0),
            _ => |_| true,
        })
    }

    fn fits(self, value: &Value) -> bool {
        match self {
            Self::Schema | Self::SchemaOrBoolean => value.is_object() || value.is_boolean(),
            Self::SchemaMap => value.is_object(),
            Self::SchemaList => value.as_array().is_some_and(|list| !list.is_empty()),
            Self::Other(fits) => fits(value),
        }
    }
}

fn is_type(value: &Value) -> bool {
    let is_known = |name: &Value| TYPES.iter().any(|known| name == known);
    match value {
        Value::Array(names) => !names.is_empty() && names.iter().all(is_known) && are_distinct_strings(value),
        name => is_known(name),
    }
}

fn are_distinct_strings(value: &Value) -> bool {
    let mut seen = HashSet::new();
    value.as_array().is_some_and(|all| all.iter().all(|item| item.as_str().is_some_and(|text| seen.insert(text))))
}

/// Whether it is a regular expression, without the Unicode classes and named groups that engines spell differently.
fn is_portable_pattern(value: &Value) -> bool {
    let is_portable = |pattern: &str| !["\\p", "\\P", "\\u{", "(?<"].iter().any(|part| pattern.contains(part));
    value.as_str().is_some_and(is_portable) && jsonschema::options().offline().build(&json!({"pattern": value})).is_ok()
}

//! Reads declarations, with their doc comments and `serde` attributes, from the Rust source.

use std::collections::HashMap;

use syn::{Attribute, Expr, ExprLit, Field, GenericArgument, Item, ItemStruct, Lit, Meta, PathArguments, Type};
use tollgate_testkit::repo_root;

use crate::read;

/// The structs, enums and type aliases of some files, by name.
pub struct Declarations(HashMap<String, Item>);

impl Declarations {
    /// Reads files, and the files directly in folders. Of two declarations with one name, the first counts.
    pub fn of(paths: &[&str]) -> Self {
        let files = paths.iter().map(|path| repo_root().join(path)).flat_map(|path| match path.read_dir() {
            Ok(entries) => entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_file()).collect(),
            Err(_) => vec![path],
        });
        let mut found = HashMap::new();
        for item in files.flat_map(|file| syn::parse_file(&read(file)).unwrap().items) {
            let name = match &item {
                Item::Struct(declared) => &declared.ident,
                Item::Enum(declared) => &declared.ident,
                Item::Type(declared) => &declared.ident,
                _ => continue,
            };
            found.entry(name.to_string()).or_insert(item);
        }
        Self(found)
    }

    pub fn get(&self, name: &str) -> Option<&Item> {
        self.0.get(name)
    }

    pub fn get_struct(&self, name: &str) -> Option<&ItemStruct> {
        if let Item::Struct(declared) = self.get(name)? { Some(declared) } else { None }
    }
}

/// The text of a doc comment.
pub fn comment(attributes: &[Attribute]) -> String {
    let line = |attribute: &Attribute| match &attribute.meta {
        Meta::NameValue(pair) if pair.path.is_ident("doc") => string(&pair.value),
        _ => None,
    };
    let lines = attributes.iter().filter_map(line).map(|line| line.strip_prefix(' ').unwrap_or(&line).to_owned());
    lines.collect::<Vec<_>>().join("\n")
}

/// The value of `key` in `#[serde(...)]`, which is empty for a bare word.
pub fn serde_option(attributes: &[Attribute], key: &str) -> Option<String> {
    let mut found = None;
    for attribute in attributes.iter().filter(|attribute| attribute.path().is_ident("serde")) {
        let parsed = attribute.parse_nested_meta(|option| {
            let value = if option.input.peek(syn::Token![=]) { string(&option.value()?.parse()?) } else { None };
            if option.path.is_ident(key) {
                found = Some(value.unwrap_or_default());
            }
            Ok(())
        });
        parsed.unwrap();
    }
    found
}

fn string(expression: &Expr) -> Option<String> {
    if let Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) = expression { Some(text.value()) } else { None }
}

/// A field's name in Rust.
pub fn rust_name(field: &Field) -> String {
    field.ident.as_ref().unwrap().to_string().trim_start_matches("r#").to_owned()
}

/// A field's name in TOML or JSON.
pub fn written_name(field: &Field) -> String {
    serde_option(&field.attrs, "rename").unwrap_or_else(|| rust_name(field))
}

/// A type's own name, and its last argument: `BTreeMap` and `u64` for `std::collections::BTreeMap<String, u64>`.
pub fn name_and_argument(of: &Type) -> (String, Option<&Type>) {
    match of {
        Type::Reference(reference) => name_and_argument(&reference.elem),
        Type::Path(path) => {
            let last = path.path.segments.last().unwrap();
            let PathArguments::AngleBracketed(arguments) = &last.arguments else {
                return (last.ident.to_string(), None);
            };
            let argument = if let Some(GenericArgument::Type(it)) = arguments.args.last() { Some(it) } else { None };
            (last.ident.to_string(), argument)
        }
        _ => (String::new(), None),
    }
}

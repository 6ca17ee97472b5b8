//! The reference of the configuration: a section for each table that `Config` leads to.

use regex::Regex;
use syn::{Field, Fields, Item, ItemStruct, Type};
use tollgate_model::{
    LimitsRequest,
    config::{Config, extensions::McpServerConfig},
};
use tollgate_testkit::host_dir;
use tollgate_tools::ToolSettings;

use super::{
    assert_current, blocks,
    source::{Declarations, comment, name_and_argument, rust_name, serde_option, written_name},
    table,
};
use crate::{anchor, read};

/// Where the types of settings are declared.
const SOURCES: [&str; 6] = [
    "server/model/src/config",
    "server/model/src/session.rs",
    "server/policy/src/rules/rule.rs",
    "server/policy/src/pushes.rs",
    "server/tools/src/settings.rs",
    "sandbox/cell/src/limits/settings.rs",
];

/// One table of the file.
struct Section {
    /// Its dotted name, with `NAME` for a part that the operator chooses.
    path: String,
    is_list: bool,
    /// The doc comment of the field that holds it.
    introduction: String,
    declared: ItemStruct,
}

impl Section {
    fn header(&self) -> String {
        match (self.path.as_str(), self.is_list) {
            ("", _) => String::new(),
            (path, true) => format!("[[{path}]]"),
            (path, false) => format!("[{path}]"),
        }
    }

    fn fields(&self) -> impl Iterator<Item = &Field> {
        self.declared.fields.iter().filter(|field| serde_option(&field.attrs, "skip").is_none())
    }
}

struct Settings {
    declarations: Declarations,
    /// The defaults, as `Debug` prints them. Of two values of one type, the first counts.
    defaults: String,
}

impl Settings {
    fn read() -> Self {
        let limits = format!("{:#?}", LimitsRequest::default().over(Default::default()));
        let others = (Config::default(), McpServerConfig::default(), ToolSettings::default());
        let defaults = format!("{}\n{others:#?}", limits.replacen("Limits", "LimitsRequest", 1));
        Self { declarations: Declarations::of(&SOURCES), defaults }
    }

    /// The struct whose fields are the keys of a type's table, if it is written as one.
    fn table_of(&self, name: &str) -> Option<&ItemStruct> {
        // `Hook` is converted by hand.
        let declared = self.declarations.get_struct(if name == "Hook" { "HookTable" } else { name })?;
        match serde_option(&declared.attrs, "try_from") {
            Some(written) => self.table_of(&written),
            None => matches!(declared.fields, Fields::Named(_)).then_some(declared),
        }
    }

    /// The section for a field of this type, unless the field is a plain key.
    fn section(&self, path: String, of: &Type, introduction: String) -> Option<Section> {
        match name_and_argument(of) {
            (name, Some(inner)) if name == "BTreeMap" => self.section(format!("{path}.NAME"), inner, introduction),
            (name, Some(inner)) if name == "Vec" => {
                Some(Section { is_list: true, ..self.section(path, inner, introduction)? })
            }
            (_, Some(inner)) => self.section(path, inner, introduction),
            (name, None) => {
                Some(Section { path, is_list: false, introduction, declared: self.table_of(&name)?.clone() })
            }
        }
    }

    /// A section and all those beneath it.
    fn with_inner(&self, section: Section) -> Vec<Section> {
        let inner = section.fields().filter_map(|field| {
            let path = format!("{}.{}", section.path, written_name(field)).trim_start_matches('.').to_owned();
            self.section(path, &field.ty, comment(&field.attrs))
        });
        let mut sections: Vec<_> = inner.flat_map(|inner| self.with_inner(inner)).collect();
        sections.insert(0, section);
        sections
    }

    fn sections_from(&self, name: &str, path: &str) -> Vec<Section> {
        let declared = self.table_of(name).unwrap().clone();
        self.with_inner(Section { path: path.into(), is_list: !path.is_empty(), introduction: String::new(), declared })
    }

    fn keys<'a>(&self, section: &'a Section) -> Vec<&'a Field> {
        section.fields().filter(|field| self.section(String::new(), &field.ty, String::new()).is_none()).collect()
    }

    /// How a value of this type is written in TOML.
    fn kind(&self, of: &Type) -> &'static str {
        let (name, argument) = name_and_argument(of);
        let is_integer = Regex::new(r"^([ui](\d+|size)|NonZero.*)$").unwrap().is_match(&name);
        match (name.as_str(), argument, self.declarations.get(&name)) {
            ("Option", Some(inner), _) => self.kind(inner),
            ("Vec", ..) => "list",
            ("BTreeMap" | "HostGroups" | "Value", ..) => "table",
            ("bool", ..) => "boolean",
            ("f64" | "Duration", ..) => "number",
            _ if is_integer => "integer",
            (.., Some(Item::Type(alias))) => self.kind(&alias.ty),
            (.., Some(Item::Struct(ItemStruct { fields: Fields::Unnamed(inner), .. }))) => {
                self.kind(&inner.unnamed[0].ty)
            }
            _ => "string",
        }
    }

    /// A key's default in TOML, unless it has none or an empty one.
    fn default_of(&self, section: &Section, field: &Field) -> Option<String> {
        let start = Regex::new(&format!(r"(?m)^( *)(\w+: )?{} \{{\n", section.declared.ident)).unwrap();
        let start = start.captures(&self.defaults)?;
        let indent = format!("{}    ", &start[1]);
        let value = Regex::new(&format!(r"(?ms)^{indent}{}: ([^\n]*?|.*?\n{indent}\S),$", rust_name(field))).unwrap();
        let value = value.captures(&self.defaults[start.get(0)?.end()..])?[1].to_owned();
        let value = Regex::new(r"\w+\(|,?\s*\)|\n *").unwrap().replace_all(&value, "").replace(",]", "]");
        let value = match self.kind(&field.ty) {
            _ if ["None", "[]", "{}", "\"\""].contains(&value.as_str()) => return None,
            "number" => value.trim_end_matches('s').to_owned(),
            "string" if !value.starts_with('"') => format!("\"{}\"", snake_case(&value)),
            _ => value.replace("\",\"", "\", \""),
        };
        Some(format!("`{value}`"))
    }

    fn render(&self, sections: &[Section], level: &str) -> String {
        let mut page = String::new();
        for section in sections {
            let heading =
                if section.path.is_empty() { String::new() } else { format!("{level} `{}`", section.header()) };
            let first = sections.iter().find(|other| other.declared.ident == section.declared.ident).unwrap();
            if first.path != section.path {
                let same = format!("It has the keys of [`{}`](#{}).", first.header(), anchor(&first.header()));
                page += &blocks([&heading, &section.introduction, &same]);
                continue;
            }
            // A comment's later paragraphs do not fit in a cell, so they follow the table.
            let (mut rows, mut notes) = (Vec::new(), String::new());
            for field in self.keys(section) {
                let text = comment(&field.attrs);
                let (meaning, note) = text.split_once("\n\n").unwrap_or((&text, ""));
                let (key, default) = (format!("`{}`", written_name(field)), self.default_of(section, field));
                if !note.is_empty() {
                    notes += &blocks([&format!("More on {key}:"), note]);
                }
                rows.push([key, self.kind(&field.ty).into(), default.unwrap_or_default(), meaning.into()]);
            }
            let keys = table(["Key", "Type", "Default", "Meaning"], &rows);
            page += &blocks([&heading, &section.introduction, &comment(&section.declared.attrs), &keys, &notes]);
        }
        page
    }
}

fn snake_case(name: &str) -> String {
    Regex::new(r"(\w)([A-Z])").unwrap().replace_all(name, "${1}_$2").to_lowercase()
}

/// The names that a pattern's first group finds in a text.
fn names(pattern: &str, text: &str) -> Vec<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].to_owned()).collect()
}

#[test]
fn the_page_is_current() {
    let settings = Settings::read();
    let kept = names(r#"kept\.keep\(\s*"([^"]+)""#, &read("server/model/src/config/restart.rs"));
    let reload = format!(
        "A [reload](../configuration.md#reload) applies every setting but these, which need a restart: `{}`.",
        kept.join("`, `")
    );
    let file = settings.render(&settings.sections_from("Config", ""), "##");
    let tools = settings.render(&settings.sections_from("DynamicToolSpec", "tools"), "###");
    assert_current(
        "configuration.md",
        "Configuration reference",
        &blocks([&reload, &file, "## `dynamic_tools.toml`", &tools]),
    );
}

#[test]
fn every_key_is_described() {
    let settings = Settings::read();
    for section in settings.sections_from("Config", "") {
        for field in settings.keys(&section) {
            let key = written_name(field);
            assert!(!comment(&field.attrs).is_empty(), "give {key} in {} a doc comment", section.header());
        }
    }
}

/// The parser lists a table's keys when it meets an unknown one, and those must be the ones that the page has.
#[test]
fn the_keys_are_those_that_the_parser_takes() {
    let file = host_dir().join("tollgate.toml");
    for section in Settings::read().sections_from("Config", "") {
        std::fs::write(&file, format!("{}\nno_such_key = 1", section.header().replace("NAME", "name"))).unwrap();
        let error = format!("{:#}", Config::load(Some(&file)).unwrap_err());
        let (_, expected) = error.split_once("`no_such_key`, expected").unwrap_or_else(|| panic!("{error}"));
        let mut taken = names("`(\\w+)`", expected);
        let aliases = section.fields().filter_map(|field| serde_option(&field.attrs, "alias"));
        let mut shown: Vec<_> = section.fields().map(written_name).chain(aliases).collect();
        taken.sort();
        shown.sort();
        assert_eq!(shown, taken, "in {}", section.header());
    }
}

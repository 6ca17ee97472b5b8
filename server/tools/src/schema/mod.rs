//! A tool's parameter schema: kept whole for validation, and repaired only as far as model providers insist.

mod repair;

use std::sync::{Arc, OnceLock};

use jsonschema::{ValidationError, Validator, error::ValidationErrorKind};
use serde_json::{Map, Value, json};

use self::repair::Repaired;
use crate::json::{MAX_DEPTH, is_too_deep};

const ERRORS_SHOWN: usize = 5;
/// The longest wrong value that is quoted back to the model.
const QUOTED_BYTES: usize = 80;
/// The longest list of an `enum`'s options that is shown in full.
const LISTED_BYTES: usize = 1000;

/// A tool's input schema. Its clones share one compiled validator, which is built at its first use.
#[derive(Debug, Clone)]
pub struct JsonSchema(Arc<Forms>);

#[derive(Debug)]
struct Forms {
    declared: Value,
    repaired: Repaired,
    validator: OnceLock<Result<Validator, String>>,
}

impl JsonSchema {
    /// Takes a tool's input schema. `null` stands for a tool that declares none.
    pub fn new(schema: Value) -> Result<Self, String> {
        let mut root = match schema {
            Value::Object(root) => root,
            Value::Null | Value::Bool(true) => Map::new(),
            _ => return Err("the input schema must be a JSON object".to_owned()),
        };
        let allows_object =
            |kind: &Value| kind == "object" || kind.as_array().is_some_and(|k| k.contains(&json!("object")));
        if let Some(kind) = root.get("type").filter(|kind| !allows_object(kind)) {
            return Err(format!("the input schema must describe an object, and its type is {kind}"));
        }
        root.insert("type".to_owned(), json!("object"));
        root.retain(|key, value| !(value.is_null() && (key == "properties" || key == "required")));
        let declared = Value::Object(root.clone());
        if is_too_deep(&declared) {
            return Err(format!("the input schema is nested more than {MAX_DEPTH} levels deep"));
        }
        Ok(Self(Arc::new(Forms { declared, repaired: Repaired::new(root), validator: OnceLock::new() })))
    }

    /// The schema as its author wrote it.
    pub fn declared(&self) -> &Value {
        &self.0.declared
    }

    /// The schema that a model provider gets.
    pub fn sanitised(&self) -> &Value {
        &self.0.repaired.schema
    }

    /// Each way in which [`Self::sanitised`] differs from [`Self::declared`].
    pub fn repairs(&self) -> &[String] {
        &self.0.repaired.repairs
    }

    /// Gives arguments back the names that [`Self::sanitised`] had to change.
    pub(crate) fn restore_names(&self, arguments: &mut Value) {
        let Some(fields) = arguments.as_object_mut() else { return };
        for (shown, declared) in &self.0.repaired.renamed {
            if let Some(value) = fields.shift_remove(shown) {
                fields.insert(declared.clone(), value);
            }
        }
    }

    /// Says why arguments cannot be checked against this schema, if they cannot.
    pub fn check(&self) -> Result<(), &str> {
        self.validator().map(drop)
    }

    /// Checks arguments, and on failure explains what is wrong with them. If the schema does not compile, as with a
    /// remote reference, the checking is left to the tool.
    pub fn validate(&self, arguments: &Value) -> Result<(), String> {
        let Ok(validator) = self.validator() else { return Ok(()) };
        if validator.is_valid(arguments) {
            return Ok(());
        }
        let errors: Vec<_> = validator.iter_errors(arguments).take(ERRORS_SHOWN).map(|error| explain(&error)).collect();
        Err(errors.join("; "))
    }

    fn validator(&self) -> Result<&Validator, &str> {
        let compile = || jsonschema::options().offline().build(self.declared()).map_err(|error| explain(&error));
        self.0.validator.get_or_init(compile).as_ref().map_err(String::as_str)
    }
}

fn explain(error: &ValidationError<'_>) -> String {
    let is_short = error.instance().to_string().len() <= QUOTED_BYTES;
    let what = match error.kind() {
        // The library's own text names only the first few.
        ValidationErrorKind::Enum { options } if is_short && options.to_string().len() <= LISTED_BYTES => {
            format!("{} is not one of {options}", error.instance())
        }
        _ if is_short => error.to_string(),
        _ => error.masked().to_string(),
    };
    match error.instance_path().as_str().strip_prefix('/') {
        Some(path) => format!("`{path}`: {what}"),
        None => what,
    }
}

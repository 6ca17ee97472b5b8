//! Schemas from outside: what survives, what is repaired, and what is checked.

use serde_json::{Value, json};
use tollgate_tools::JsonSchema;

fn with_properties(properties: Value) -> Value {
    let node = json!({"type": "object", "properties": {"kids": {"type": "array", "items": {"$ref": "#/$defs/Node"}}}});
    json!({"type": "object", "properties": properties, "$defs": {"Node": node}})
}

#[test]
fn integers_unions_references_enums_and_bounds_survive_and_are_enforced() {
    for (property, good, bad) in [
        (json!({"type": "integer"}), json!(9_007_199_254_740_993_u64), json!(1.5)),
        (json!({"type": ["string", "null"]}), json!(null), json!(1)),
        (
            json!({"anyOf": [{"type": "array", "items": {"type": "integer"}}, {"type": "null"}]}),
            json!([3, 4]),
            json!("[3]"),
        ),
        (json!({"$ref": "#/$defs/Node"}), json!({"kids": [{"kids": []}]}), json!({"kids": [1]})),
        (json!({"enum": ["fast", 0]}), json!(0), json!("slow")),
        (json!({"type": "integer", "minimum": 1, "default": 5}), json!(1), json!(0)),
    ] {
        let declared = with_properties(json!({"type": property}));
        let schema = JsonSchema::new(declared.clone()).unwrap();
        assert_eq!((schema.sanitised(), schema.repairs()), (&declared, &[][..]));
        assert_eq!(schema.validate(&json!({"type": good})), Ok(()));
        assert!(schema.validate(&json!({"type": bad})).unwrap_err().starts_with("`type"));
    }
}

#[test]
fn a_loose_schema_is_repaired_without_narrowing_it() {
    let loose = json!({"properties": {"any": {}, "flag": true, "list": {"type": "array"}, "at": {"properties": {}}}});
    let schema = JsonSchema::new(loose).unwrap();
    let repaired = json!({"any": {}, "flag": {}, "list": {"type": "array", "items": {}}, "at": {"properties": {}, "type": "object"}});
    assert_eq!(schema.sanitised(), &json!({"type": "object", "properties": repaired}));
    assert_eq!(schema.repairs().len(), 3);
    assert_eq!(JsonSchema::new(Value::Null).unwrap().sanitised(), &json!({"type": "object", "properties": {}}));
}

#[test]
fn a_union_at_the_root_is_flattened_for_providers_but_still_enforced() {
    let branch = |kind, field: &str| json!({"properties": {"kind": {"const": kind}, field: {}}, "required": [field]});
    let schema = JsonSchema::new(json!({"oneOf": [branch("a", "x"), branch("b", "y")]})).unwrap();
    let properties = json!({"kind": {"anyOf": [{"const": "a"}, {"const": "b"}]}, "x": {}, "y": {}});
    assert_eq!(schema.sanitised(), &json!({"type": "object", "properties": properties}));
    assert!(schema.validate(&json!({"kind": "a", "y": 1})).is_err());
}

#[test]
fn remote_endless_and_deep_schemas_do_no_harm() {
    let remote = JsonSchema::new(with_properties(json!({"x": {"$ref": "https://example.com/x.json"}}))).unwrap();
    assert!(remote.check().is_err());
    assert_eq!(remote.validate(&json!({"x": 1})), Ok(()));
    let endless = JsonSchema::new(json!({"allOf": [{"$ref": "#"}]})).unwrap();
    assert_eq!(endless.validate(&json!({})), Ok(()));
    let deep = (0..40).fold(json!({}), |inner, _| json!({"properties": {"x": inner}}));
    assert!(JsonSchema::new(deep).unwrap_err().contains("levels deep"));
}

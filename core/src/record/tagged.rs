//! The schema of an enum with `#[serde(tag = ..)]`: a struct of the tag and of all that any variant has.

use super::schema::{Field, Schema};

/// With `content`, each variant's body lies under that name. Without it, the body's fields lie beside the tag.
pub fn tagged(tag: &str, content: Option<&str>, variants: Vec<Schema>) -> Schema {
    let body = |variant: Schema| match (content, variant) {
        (_, Schema::Unit) => Schema::Struct(Vec::new()),
        (Some(content), body) => Schema::record([(content, body)]),
        (None, body) => body,
    };
    match variants.into_iter().map(body).reduce(either) {
        Some(Schema::Struct(fields)) => {
            Schema::Struct([Field::new(tag, Schema::String)].into_iter().chain(fields).collect())
        }
        _ => Schema::Any,
    }
}

/// A schema that holds the values of both.
fn either(one: Schema, other: Schema) -> Schema {
    match (one, other) {
        (one, other) if one == other => one,
        (Schema::Optional(one), other) | (other, Schema::Optional(one)) => {
            either(*one, other.present().clone()).or_missing()
        }
        (Schema::Struct(ones), Schema::Struct(mut others)) => {
            let mut fields = Vec::new();
            for Field { name, schema } in ones {
                let schema = match others.iter().position(|other| other.name == name) {
                    Some(at) => either(schema, others.remove(at).schema),
                    None => schema.or_missing(),
                };
                fields.push(Field { name, schema });
            }
            fields.extend(others.into_iter().map(|it| Field::new(it.name, it.schema.or_missing())));
            Schema::Struct(fields)
        }
        _ => Schema::Any,
    }
}

//! Matches a writer's schema with a record's, once for all the rows that were written with it.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use penstock_core::record::{Field, Schema};

use super::derive::legal;
use super::schema::{AvroSchema, Id, Kind, Logical, Member};
use crate::format::folders::FolderValue;
use crate::format::names::{Columns, loosely};

pub(in crate::format) struct Resolved {
    pub(super) writer: Arc<AvroSchema>,
    /// The row's own is the first.
    pub(super) steps: Vec<Step>,
    /// The values of the row's fields that the writer's schema lacks.
    pub(super) folders: Vec<FolderValue>,
}

/// How one of the writer's types is read as one of the record's.
pub(super) struct Step {
    pub id: Id,
    pub target: Schema,
    /// A record's fields, a union's branches, an enum's symbols, or the items of an array or a map.
    pub parts: Vec<Part>,
    /// The variant of a Rust enum that this type stands for.
    pub variant: Option<Part>,
    /// Whether any field of a record has been matched.
    pub has_match: bool,
    /// The step that reads a record as the body of a variant which only serde knows, by an alias.
    pub body: Option<usize>,
    /// The fields as the first struct that has read them spells them.
    respelled: OnceLock<(&'static [&'static str], Vec<Part>)>,
}

impl Step {
    /// A record's fields, with those that the schemas could not match spelled as among serde's `names`.
    /// Only those have the aliases, and the fields of a type that contains itself.
    pub fn fields(&self, names: &'static [&'static str]) -> Cow<'_, [Part]> {
        let respell = || {
            let is_free = |name: &&&str| self.parts.iter().all(|part| part.name != **name);
            let spelling = |own: &str| {
                let mut free = names.iter().filter(is_free).filter(|_| !names.contains(&own));
                free.find(|name| loosely(name) == loosely(own)).map_or(own, |name| name).to_owned()
            };
            self.parts.iter().map(|part| Part { name: spelling(&part.name), ..*part }).collect()
        };
        match self.respelled.get_or_init(|| (names, respell())) {
            (first, parts) if std::ptr::eq(*first, names) || *first == names => parts.into(),
            _ => respell().into(),
        }
    }
}

#[derive(Clone)]
pub(super) struct Part {
    /// As serde knows it. A name that matches none stays the writer's, since it may be an alias.
    pub name: String,
    pub step: usize,
}

/// The type within a record that only wraps a value which has no fields, as a row or a variant.
pub(super) fn unwrapped(writer: &AvroSchema, id: Id, has_fields: bool) -> Id {
    match &writer.types[id].kind {
        Kind::Record(members)
            if !has_fields && members.len() == 1 && members[0].name == "value" =>
        {
            members[0].id
        }
        _ => id,
    }
}

fn has_fields(writer: &AvroSchema, id: Id, target: &Schema) -> bool {
    let holds_json = || writer.types[unwrapped(writer, id, false)].logical == Some(Logical::Json);
    match target {
        Schema::Struct(_) | Schema::Tuple(_) => true,
        Schema::Any | Schema::Json => !holds_json(),
        _ => false,
    }
}

/// Which of serde's `variants` a name of Avro's stands for: exactly, or else as Avro allows it to be
/// spelled, or in another case, unless one of the `symbols` beside it is that variant.
pub(super) fn place_of_variant<'a>(
    mut variants: impl Iterator<Item = &'a str> + Clone,
    name: &str,
    symbols: &[String],
) -> Option<usize> {
    let exact = variants.clone().position(|it| it == name);
    exact.or_else(|| variants.clone().position(|it| legal(it) == name)).or_else(|| {
        variants.position(|it| loosely(it) == loosely(name) && !symbols.contains(&legal(it)))
    })
}

fn variant_named<'a>(target: &'a Schema, name: &str, symbols: &[String]) -> Option<&'a Field> {
    let Schema::Enum(variants) = target.present() else { return None };
    place_of_variant(variants.iter().map(|it| &*it.name), name, symbols).map(|at| &variants[at])
}

impl Resolved {
    pub fn new(writer: Arc<AvroSchema>, target: &Schema) -> Result<Self, String> {
        let mut planner = Planner { writer: &writer, wanted: Vec::new(), places: HashMap::new() };
        let root = writer.root;
        planner.step(unwrapped(&writer, root, has_fields(&writer, root, target)), target);
        // A list of work, since a schema may contain itself or be very deep.
        let mut steps = Vec::new();
        while let Some((id, target)) = planner.wanted.get(steps.len()).cloned() {
            steps.push(planner.plan(id, target)?);
        }
        Ok(Self { writer, steps, folders: Vec::new() })
    }

    /// The row's fields that the writer's schema lacks.
    pub(super) fn absent_fields(&self) -> Vec<String> {
        let Step { target: Schema::Struct(fields), parts, .. } = &self.steps[0] else {
            return Vec::new();
        };
        let names = fields.iter().map(|field| field.name.clone());
        names.filter(|name| parts.iter().all(|part| part.name != *name)).collect()
    }
}

struct Planner<'a> {
    writer: &'a AvroSchema,
    wanted: Vec<(Id, Schema)>,
    places: HashMap<(Id, Schema), usize>,
}

impl Planner<'_> {
    /// The place that the step will have.
    fn step(&mut self, id: Id, target: &Schema) -> usize {
        *self.places.entry((id, target.clone())).or_insert_with(|| {
            self.wanted.push((id, target.clone()));
            self.wanted.len() - 1
        })
    }

    fn part(&mut self, name: &str, id: Id, target: &Schema) -> Part {
        Part { name: name.to_owned(), step: self.step(id, target) }
    }

    fn plan(&mut self, id: Id, target: Schema) -> Result<Step, String> {
        let (writer, mut has_match) = (self.writer, true);
        let parts = match (&writer.types[id].kind, target.present()) {
            (Kind::Union(branches), _) => {
                branches.iter().map(|branch| self.part("", *branch, &target)).collect()
            }
            (Kind::Array(item), Schema::List(schema))
            | (Kind::Map(item), Schema::Map(_, schema)) => {
                vec![self.part("", *item, schema)]
            }
            (Kind::Array(item) | Kind::Map(item), _) => vec![self.part("", *item, &Schema::Any)],
            (Kind::Enum(symbols), _) => {
                let name = |it: &String| {
                    variant_named(&target, it, symbols).map_or(it, |it| &it.name).clone()
                };
                symbols.iter().map(|symbol| Part { name: name(symbol), step: 0 }).collect()
            }
            (Kind::Record(members), schema) => {
                let is_nested = matches!(schema, Schema::Struct(_) | Schema::Tuple(_));
                let fields = if is_nested { schema.columns() } else { Vec::new() };
                let matched = match_fields(members, &fields)?;
                has_match = matched.iter().any(Option::is_some);
                let part = |(member, field): (&Member, Option<&Field>)| match field {
                    Some(field) => self.part(&field.name, member.id, &field.schema),
                    None => self.part(&member.name, member.id, &Schema::Any),
                };
                members.iter().zip(matched).map(part).collect()
            }
            _ => Vec::new(),
        };
        let can_be_variant = !matches!(writer.types[id].kind, Kind::Union(_) | Kind::Null);
        let variant = variant_named(&target, &writer.types[id].name, &[]).filter(|it| {
            // A plain string or symbol names a variant by its value.
            can_be_variant
                && (it.schema != Schema::Unit || matches!(writer.types[id].kind, Kind::Record(_)))
        });
        let variant = variant.map(|Field { name, schema, .. }| {
            self.part(name, unwrapped(writer, id, has_fields(writer, id, schema)), schema)
        });
        let may_be_variant = variant.is_none()
            && matches!(writer.types[id].kind, Kind::Record(_))
            && matches!(target.present(), Schema::Any | Schema::Enum(_));
        let body = may_be_variant.then(|| self.step(unwrapped(writer, id, false), &Schema::Any));
        Ok(Step { id, target, parts, variant, has_match, body, respelled: OnceLock::new() })
    }
}

/// The record's field for each of the writer's.
fn match_fields<'a>(
    members: &[Member],
    fields: &'a [Field],
) -> Result<Vec<Option<&'a Field>>, String> {
    let names = Vec::from_iter(members.iter().map(|member| member.name.as_str()));
    let (columns, mut matched) = (Columns::new(&names, fields), vec![None; members.len()]);
    for field in fields {
        let found = columns.find(&field.name).map_err(|[one, other]| {
            format!("both `{one}` and `{other}` could be the field `{}`", field.name)
        })?;
        let legal = legal(&field.name);
        let by_other_name = || {
            let is_it = |member: &Member| member.name == legal || member.aliases.contains(&legal);
            members
                .iter()
                .zip(&matched)
                .position(|(member, taken)| is_it(member) && Option::is_none(taken))
        };
        if let Some(at) = found.or_else(by_other_name) {
            matched[at] = Some(field);
        }
    }
    Ok(matched)
}

//! An Avro schema, parsed.

use std::collections::HashMap;

use serde_json::Value;

/// The place of a type in its [`AvroSchema`].
pub(super) type Id = usize;

/// A decimal with more places is refused, since each place takes memory.
const MAX_PLACES: u64 = 1000;
pub(super) const NANOS_A_DAY: i128 = 86_400_000_000_000;

#[derive(Debug)]
pub(in crate::format) struct AvroSchema {
    pub(super) types: Vec<Type>,
    pub(super) root: Id,
}

#[derive(Debug)]
pub(super) struct Type {
    /// Its name without a namespace, or that of its kind, such as `long`.
    pub name: String,
    pub kind: Kind,
    pub logical: Option<Logical>,
}

#[derive(Debug)]
pub(super) enum Kind {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Fixed(usize),
    Enum(Vec<String>),
    Array(Id),
    Map(Id),
    Union(Vec<Id>),
    Record(Vec<Member>),
}

/// A field of a record.
#[derive(Debug)]
pub(super) struct Member {
    pub name: String,
    pub aliases: Vec<String>,
    pub id: Id,
    pub default: Option<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Logical {
    Decimal {
        digits: u32,
        places: i32,
    },
    Uuid,
    /// Our own: a string that holds JSON.
    Json,
    /// A number of units, each of this many nanoseconds.
    Time(Clock, i128),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Clock {
    Instant,
    Local,
    Date,
    TimeOfDay,
}

impl AvroSchema {
    /// Parses the last of `texts`. Those before it define types that it refers to.
    pub fn parse<'a>(texts: impl IntoIterator<Item = &'a str>) -> Result<Self, String> {
        let (mut parser, mut root) = (Parser::default(), Err("there is none".to_owned()));
        for text in texts {
            let json = serde_json::from_str(text).map_err(|error| error.to_string());
            root = json.and_then(|json| parser.parse(&json, ""));
            if root.is_err() {
                break;
            }
        }
        let root = root.map_err(|why| format!("the Avro schema is not valid: {why}"))?;
        Ok(Self { types: parser.types, root })
    }

    #[cfg(feature = "schema-registry")]
    pub fn is_bytes(&self) -> bool {
        matches!(self.types[self.root].kind, Kind::Bytes)
    }
}

#[derive(Default)]
struct Parser {
    types: Vec<Type>,
    /// By their full names.
    named: HashMap<String, Id>,
}

fn texts(list: &Value) -> Vec<String> {
    let items = list.as_array().into_iter().flatten();
    items.filter_map(Value::as_str).map(str::to_owned).collect()
}

fn full_name(name: &str, namespace: &str) -> String {
    match name.contains('.') || namespace.is_empty() {
        true => name.trim_start_matches('.').to_owned(),
        false => format!("{namespace}.{name}"),
    }
}

impl Parser {
    fn add(&mut self, name: &str, kind: Kind, logical: Option<Logical>) -> Id {
        self.types.push(Type { name: name.to_owned(), kind, logical });
        self.types.len() - 1
    }

    fn parse(&mut self, json: &Value, namespace: &str) -> Result<Id, String> {
        if let Value::Array(branches) = json {
            let ids = branches.iter().map(|branch| self.parse(branch, namespace));
            let ids: Vec<_> = ids.collect::<Result<_, _>>()?;
            if ids.iter().any(|id| matches!(self.types[*id].kind, Kind::Union(_))) {
                return Err("a union has a union in it".to_owned());
            }
            return Ok(self.add("union", Kind::Union(ids), None));
        }
        let name = match json.get("type").unwrap_or(json) {
            Value::String(name) => name.as_str(),
            inner if json.get("type").is_some() => return self.parse(inner, namespace),
            _ => return Err(format!("{:.80} is no type", json.to_string())),
        };
        let kind = match name {
            "null" => Kind::Null,
            "boolean" => Kind::Boolean,
            "int" => Kind::Int,
            "long" => Kind::Long,
            "float" => Kind::Float,
            "double" => Kind::Double,
            "bytes" => Kind::Bytes,
            "string" => Kind::String,
            "array" => Kind::Array(self.parse(&json["items"], namespace)?),
            "map" => Kind::Map(self.parse(&json["values"], namespace)?),
            "record" | "error" | "enum" | "fixed" if json.is_object() => {
                return self.define(name, json, namespace);
            }
            _ => {
                let found = self.named.get(&full_name(name, namespace)).or(self.named.get(name));
                return found.copied().ok_or_else(|| format!("the type `{name}` is not defined"));
            }
        };
        let logical = logical(json, &kind)?;
        Ok(self.add(name, kind, logical))
    }

    /// A record is named before its fields are parsed, since they may refer to it.
    fn define(&mut self, kind: &str, json: &Value, outer: &str) -> Result<Id, String> {
        let name = json["name"].as_str().ok_or_else(|| format!("a {kind} has no name"))?;
        let full = full_name(name, json["namespace"].as_str().unwrap_or(outer));
        let (namespace, name) = full.rsplit_once('.').unwrap_or(("", &full));
        let id = self.add(name, Kind::Null, None);
        self.named.insert(full.clone(), id);
        let lacks = |part| format!("the {kind} `{full}` has no {part}");
        let kind = match kind {
            "enum" => Kind::Enum(texts(&json["symbols"])),
            "fixed" => Kind::Fixed(json["size"].as_u64().ok_or_else(|| lacks("size"))? as usize),
            _ => {
                let fields = json["fields"].as_array().ok_or_else(|| lacks("fields"))?;
                let member = |field: &Value| {
                    Ok(Member {
                        name: field["name"]
                            .as_str()
                            .ok_or_else(|| lacks("name for a field"))?
                            .into(),
                        aliases: texts(&field["aliases"]),
                        id: self.parse(&field["type"], namespace)?,
                        default: field.get("default").cloned(),
                    })
                };
                Kind::Record(fields.iter().map(member).collect::<Result<_, String>>()?)
            }
        };
        self.types[id].logical = logical(json, &kind)?;
        self.types[id].kind = kind;
        Ok(id)
    }
}

/// As the specification asks, one that is unknown, or is on the wrong type, is ignored.
fn logical(json: &Value, kind: &Kind) -> Result<Option<Logical>, String> {
    let name = json["logicalType"].as_str().unwrap_or_default();
    let (clock, unit) = name.rsplit_once('-').unwrap_or((name, ""));
    let unit = [("millis", 1_000_000), ("micros", 1_000), ("nanos", 1)]
        .into_iter()
        .find_map(|(name, nanos)| (name == unit).then_some(nanos));
    Ok(match (clock, kind, unit) {
        ("decimal", Kind::Bytes | Kind::Fixed(_), None) => {
            let number = |key| {
                json.get(key)
                    .map_or(Some(0), |it| it.as_u64().or_else(|| it.as_str()?.parse().ok()))
            };
            match (number("precision"), number("scale")) {
                (Some(digits @ 1..), Some(places @ ..=MAX_PLACES)) => Some(Logical::Decimal {
                    digits: digits.min(MAX_PLACES) as u32,
                    places: places as i32,
                }),
                _ => {
                    return Err(format!(
                        "a decimal needs a precision, and a scale up to {MAX_PLACES}"
                    ));
                }
            }
        }
        ("uuid", Kind::String | Kind::Fixed(16), None) => Some(Logical::Uuid),
        ("json", Kind::String, None) => Some(Logical::Json),
        ("date", Kind::Int, None) => Some(Logical::Time(Clock::Date, NANOS_A_DAY)),
        ("time", Kind::Int | Kind::Long, Some(unit)) => Some(Logical::Time(Clock::TimeOfDay, unit)),
        ("timestamp", Kind::Long, Some(unit)) => Some(Logical::Time(Clock::Instant, unit)),
        ("local-timestamp", Kind::Long, Some(unit)) => Some(Logical::Time(Clock::Local, unit)),
        _ => None,
    })
}

//! Picks the branch of a union that takes a value, and writes a value that holds no others. It refuses
//! one that the schema would change.

use std::fmt::Display;

use penstock_core::time::WrittenTime;

use super::bytes::{put_bytes, put_long};
use super::derive::legal;
use super::schema::{AvroSchema, Clock, Kind, Logical, Type};
use crate::format::flaw::Flaw;
use crate::format::names::loosely;
use crate::format::stored::{FLOAT_FOR_DECIMAL, unscaled};

pub(super) type Done = Result<(), Flaw>;

pub(super) fn is_null(of: &Type) -> bool {
    matches!(of.kind, Kind::Null)
}

/// Whether `avro` is how Avro may spell a name of serde's.
pub(super) fn is_spelling(avro: &str, name: &str) -> bool {
    avro == legal(name) || loosely(avro) == loosely(name)
}

pub(super) struct Writer<'a> {
    pub schema: &'a AvroSchema,
    pub of: &'a Type,
    pub out: &'a mut Vec<u8>,
    pub expects: Expects,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Expects {
    Anything,
    /// The body of a `Timestamp`.
    Micros,
    /// It refuses any other value.
    Struct,
}

impl<'a> Writer<'a> {
    /// Its type, or the first of its union's branches, that `fits`, with that branch's number.
    #[inline]
    pub fn find(&self, fits: impl Fn(&Type) -> bool) -> Option<(Option<usize>, &'a Type)> {
        let Kind::Union(branches) = &self.of.kind else {
            return fits(self.of).then_some((None, self.of));
        };
        let types = branches.iter().map(|id| &self.schema.types[*id]);
        types.enumerate().find(|(_, of)| fits(of)).map(|(at, of)| (Some(at), of))
    }

    /// Goes on with the type that the earliest of `tests` takes, and writes its branch's number.
    #[inline]
    pub fn select(
        &mut self,
        tests: &[&dyn Fn(&Type) -> bool],
        what: impl Display,
    ) -> Result<&'a Type, Flaw> {
        let found = tests.iter().find_map(|test| self.find(test));
        let (branch, of) = found.filter(|_| self.expects != Expects::Struct).ok_or_else(|| {
            Flaw::new(format_args!("the schema's `{}` does not take {what}", self.of.name))
        })?;
        branch.into_iter().for_each(|at| put_long(self.out, at as i64));
        self.of = of;
        Ok(of)
    }

    pub fn put_int(mut self, number: i128) -> Done {
        let of = self.select(
            &[
                &|of| matches!((&of.kind, of.logical), (Kind::Long, None)),
                &|of| matches!((&of.kind, of.logical), (Kind::Int, None)),
                &|of| matches!(of.kind, Kind::Long),
                &|of| matches!(of.kind, Kind::Int | Kind::Double),
                &|of| matches!(of.logical, Some(Logical::Decimal { .. })),
            ],
            "a whole number",
        )?;
        match (&of.kind, of.logical) {
            (_, Some(Logical::Time(_, unit))) if self.expects == Expects::Micros => {
                self.put_time(number * 1000, unit)
            }
            (Kind::Long, _) if let Ok(number) = i64::try_from(number) => self.put_long(number),
            (Kind::Int, _) if let Ok(number) = i32::try_from(number) => {
                self.put_long(number.into())
            }
            (Kind::Double, _) if number as f64 as i128 == number => self.put_float(number as f64),
            (Kind::Bytes | Kind::Fixed(_), _) => self.put_text(&number.to_string(), false),
            _ => Err(Flaw::new(format_args!("{number} does not fit an Avro {}", of.name))),
        }
    }

    pub fn put_float(mut self, number: f64) -> Done {
        let is_narrow = f64::from(number as f32) == number || number.is_nan();
        let tests: [&dyn Fn(&Type) -> bool; 3] = [
            &|of| matches!(of.kind, Kind::Double),
            &|of| matches!(of.kind, Kind::Float) && is_narrow,
            &|of| matches!(of.logical, Some(Logical::Decimal { .. })),
        ];
        match self.select(&tests, "all the digits of this number")?.kind {
            Kind::Double => self.out.extend(number.to_le_bytes()),
            Kind::Float => self.out.extend((number as f32).to_le_bytes()),
            _ => return Err(Flaw::new(FLOAT_FOR_DECIMAL)),
        }
        Ok(())
    }

    pub fn put_long(self, number: i64) -> Done {
        put_long(self.out, number);
        Ok(())
    }

    fn put_time(self, nanos: i128, unit: i128) -> Done {
        if nanos % unit != 0 {
            return Err(Flaw::new("the time is finer than its Avro type's unit: round it"));
        }
        Self { expects: Expects::Anything, ..self }.put_int(nanos / unit)
    }

    pub fn put_bytes(self, bytes: &[u8]) -> Done {
        match self.of.kind {
            Kind::Fixed(len) if len == bytes.len() => self.out.extend_from_slice(bytes),
            Kind::Fixed(len) => return Err(Flaw::new(format_args!("it does not fit {len} bytes"))),
            _ => put_bytes(self.out, bytes),
        }
        Ok(())
    }

    fn put_decimal(self, number: i128) -> Done {
        let needed = (136 - (number ^ (number >> 127)).leading_zeros() as usize) / 8;
        let len = if let Kind::Fixed(len) = self.of.kind { len.max(needed) } else { needed };
        let mut bytes = vec![(number >> 127) as u8; len.saturating_sub(16).min(1024)];
        bytes.extend_from_slice(&number.to_be_bytes()[16 - len.min(16)..]);
        self.put_bytes(&bytes)
    }

    pub fn put_text(mut self, text: &str, is_variant: bool) -> Done {
        let tests: [&dyn Fn(&Type) -> bool; 2] = [&|of| matches!(of.kind, Kind::String), &|of| {
            of.logical.is_some() || matches!(of.kind, Kind::Enum(_) | Kind::Bytes)
        }];
        let of = self.select(&tests, "text")?;
        match (&of.kind, of.logical) {
            (Kind::Enum(symbols), _) => {
                // `MB` is not the `Mb` of a schema that tells such names apart.
                let has_one_case = |it: &str| {
                    !(it.contains(char::is_lowercase) && it.contains(char::is_uppercase))
                };
                let is_alike = |it: &String| {
                    *it == legal(text) || is_variant && has_one_case(it) && is_spelling(it, text)
                };
                let exact = symbols.iter().position(|it| it == text);
                match exact.or_else(|| symbols.iter().position(is_alike)) {
                    Some(at) => self.put_long(at as i64),
                    None => Err(Flaw::new(format_args!("the enum `{}` has no {text:?}", of.name))),
                }
            }
            (_, Some(Logical::Decimal { digits, places })) => {
                self.put_decimal(unscaled(text, digits, places)?)
            }
            (Kind::Fixed(_), _) => {
                self.put_bytes(uuid::Uuid::try_parse(text).map_err(Flaw::new)?.as_bytes())
            }
            (_, Some(Logical::Time(clock, unit))) => {
                let time = match clock {
                    Clock::TimeOfDay => WrittenTime::parse(&format!("1970-01-01T{text}")),
                    _ => WrittenTime::parse(text),
                };
                let time = time.ok_or_else(|| Flaw::new(format_args!("{text:?} is no time")))?;
                self.put_time(time.nanos(), unit)
            }
            _ => self.put_bytes(text.as_bytes()),
        }
    }

    /// Goes on with the branch that has a variant's or a struct's name.
    pub fn variant(mut self, name: &str) -> Result<Self, Flaw> {
        let is_record = |of: &Type| matches!(of.kind, Kind::Record(_));
        let tests: [&dyn Fn(&Type) -> bool; 4] = [
            &|of| is_record(of) && of.name == name,
            &|of| is_record(of) && is_spelling(&of.name, name),
            &|of| of.name == name,
            &|of| is_spelling(&of.name, name),
        ];
        self.select(&tests, format_args!("`{name}`"))?;
        Ok(self)
    }
}

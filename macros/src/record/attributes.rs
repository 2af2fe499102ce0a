//! What serde's attributes and our own say about a type. Serde reports the mistakes in its own.

use proc_macro_crate::{FoundCrate, crate_name};
use proc_macro2::TokenStream;
use quote::quote;
use syn::ext::IdentExt;
use syn::meta::ParseNestedMeta;
use syn::{Attribute, Data, DeriveInput, Error, Ident, LitStr, Member, Token, Type};

pub(super) struct Container<'a> {
    pub penstock: TokenStream,
    /// Serde writes the whole as it writes this type.
    pub with: Option<Type>,
    pub transparent: bool,
    /// The word `number`, if the type is to be one.
    pub number: Option<syn::Path>,
    /// The enum is tagged in some other way than the default, or not at all.
    pub retagged: bool,
    /// Serde reads another type, and converts it.
    pub converted: bool,
    pub serde: Serde,
    pub body: Body<'a>,
}

pub(super) enum Body<'a> {
    Struct(Vec<Field<'a>>),
    Enum(Vec<Variant<'a>>),
}

pub(super) struct Variant<'a> {
    pub ident: &'a Ident,
    pub name: String,
    /// The names that serde reads it by.
    pub read_as: Vec<String>,
    pub skipped: bool,
    pub serde: Serde,
    pub shape: &'a syn::Fields,
    pub fields: Vec<Field<'a>>,
}

pub(super) struct Field<'a> {
    pub member: Member,
    pub name: String,
    /// The names that serde reads it by.
    pub read_as: Vec<String>,
    pub serde: Serde,
    pub ty: &'a Type,
    pub with: Option<Type>,
    /// A function of the user's serializes it.
    pub custom: bool,
    pub skipped: bool,
    pub flattened: bool,
    /// Serde reads it as its type says.
    pub plain: bool,
}

/// The serde attributes of one item.
pub(super) struct Serde(Vec<Setting>);

/// An attribute and its text, which for `rename(serialize = .., deserialize = ..)` depends on the direction.
#[derive(Default)]
struct Setting {
    name: String,
    writing: Option<String>,
    reading: Option<String>,
}

impl Setting {
    fn read(meta: &ParseNestedMeta<'_>) -> syn::Result<Self> {
        let name = meta.path.get_ident().map(Ident::to_string).unwrap_or_default();
        let mut setting = Self { name, ..Self::default() };
        if meta.input.peek(Token![=]) {
            setting.writing = Some(meta.value()?.parse::<LitStr>()?.value());
            setting.reading.clone_from(&setting.writing);
        } else if meta.input.peek(syn::token::Paren) {
            meta.parse_nested_meta(|inner| {
                let Self { name, writing: text, .. } = Self::read(&inner)?;
                *if name == "serialize" { &mut setting.writing } else { &mut setting.reading } =
                    text;
                Ok(())
            })?;
        }
        Ok(setting)
    }
}

impl Serde {
    fn read(attributes: &[Attribute]) -> Self {
        let mut found = Vec::new();
        for attribute in attributes.iter().filter(|attribute| attribute.path().is_ident("serde")) {
            let _ =
                attribute.parse_nested_meta(|meta| Setting::read(&meta).map(|one| found.push(one)));
        }
        Self(found)
    }

    pub fn has(&self, names: &[&str]) -> bool {
        self.0.iter().any(|setting| names.contains(&&*setting.name))
    }

    /// Whether any of them changes what is written or read.
    pub fn matters(&self) -> bool {
        self.0.iter().any(|setting| !["crate", "bound", "expecting"].contains(&&*setting.name))
    }

    /// The text of an attribute, as it holds for writing.
    pub fn text(&self, wanted: &str) -> Option<&str> {
        self.0
            .iter()
            .filter(|setting| setting.name == wanted)
            .find_map(|one| one.writing.as_deref())
    }

    fn reading<'s>(&'s self, wanted: &'s str) -> impl Iterator<Item = &'s str> {
        let settings = self.0.iter().filter(move |setting| setting.name == wanted);
        settings.filter_map(|setting| setting.reading.as_deref())
    }

    /// The name that serde reads an item by, and then its aliases.
    fn read_as(&self, by_rule: String) -> Vec<String> {
        let name = self.reading("rename").next().map_or(by_rule, str::to_owned);
        [name].into_iter().chain(self.reading("alias").map(str::to_owned)).collect()
    }
}

/// The `rename_all` rules that hold for some fields.
#[derive(Clone, Copy)]
struct Rules<'a> {
    writing: Option<&'a str>,
    reading: Option<&'a str>,
}

impl<'a> Rules<'a> {
    fn of(serde: &'a Serde, attribute: &'a str) -> Self {
        Self { writing: serde.text(attribute), reading: serde.reading(attribute).next() }
    }

    fn or(self, other: Self) -> Self {
        Self { writing: self.writing.or(other.writing), reading: self.reading.or(other.reading) }
    }
}

#[derive(Default)]
struct Own {
    penstock: Option<TokenStream>,
    with: Option<Type>,
    number: Option<syn::Path>,
}

impl Own {
    fn read(attributes: &[Attribute], on_type: bool, errors: &mut Vec<Error>) -> Self {
        let mut own = Self::default();
        for attribute in attributes.iter().filter(|attribute| attribute.path().is_ident("record")) {
            let parsed = attribute.parse_nested_meta(|meta| {
                if meta.path.is_ident("with") {
                    own.with = Some(meta.value()?.parse()?);
                } else if on_type && meta.path.is_ident("number") {
                    own.number = Some(meta.path.clone());
                } else if on_type && meta.path.is_ident("crate") {
                    let value = meta.value()?;
                    let path: syn::Path = if value.peek(LitStr) { value.parse::<LitStr>()?.parse()? } else { value.parse()? };
                    own.penstock = Some(quote!(#path));
                } else {
                    return Err(meta.error("`record` takes `with = Type`, and on the type `number` and `crate = path`; renames are serde's"));
                }
                Ok(())
            });
            errors.extend(parsed.err());
        }
        own
    }
}

/// Applies `rename_all` to a field's `snake_case` name, or to a variant's `PascalCase` one.
fn renamed(ident: &Ident, rule: Option<&str>, variant: bool) -> String {
    let name = ident.unraw().to_string();
    let capitalized = |word: &str| {
        let mut letters = word.chars();
        letters
            .next()
            .map(|first| first.to_ascii_uppercase())
            .into_iter()
            .chain(letters)
            .collect::<String>()
    };
    let (snake, pascal) = if variant {
        let split = |(at, c): (usize, char)| {
            (at > 0 && c.is_uppercase()).then_some('_').into_iter().chain([c.to_ascii_lowercase()])
        };
        (name.char_indices().flat_map(split).collect(), name.clone())
    } else {
        (name.clone(), name.split('_').map(capitalized).collect())
    };
    match rule.unwrap_or_default() {
        "lowercase" if variant => name.to_ascii_lowercase(),
        "UPPERCASE" => name.to_ascii_uppercase(),
        "PascalCase" => pascal,
        "camelCase" => pascal
            .char_indices()
            .map(|(at, c)| if at == 0 { c.to_ascii_lowercase() } else { c })
            .collect(),
        "snake_case" => snake,
        "SCREAMING_SNAKE_CASE" => snake.to_ascii_uppercase(),
        "kebab-case" => snake.replace('_', "-"),
        "SCREAMING-KEBAB-CASE" => snake.to_ascii_uppercase().replace('_', "-"),
        _ => name,
    }
}

fn fields<'a>(
    fields: &'a syn::Fields,
    rules: Rules<'_>,
    errors: &mut Vec<Error>,
) -> Vec<Field<'a>> {
    let field = |(field, member): (&'a syn::Field, Member)| {
        let serde = Serde::read(&field.attrs);
        let by_rule = |rule| {
            field.ident.as_ref().map(|ident| renamed(ident, rule, false)).unwrap_or_default()
        };
        Field {
            member,
            name: serde.text("rename").map_or_else(|| by_rule(rules.writing), str::to_owned),
            read_as: serde.read_as(by_rule(rules.reading)),
            ty: &field.ty,
            with: Own::read(&field.attrs, false, errors).with,
            custom: serde.has(&["with", "serialize_with"]),
            skipped: serde.has(&["skip"]),
            flattened: serde.has(&["flatten"]),
            plain: !serde.has(&[
                "with",
                "deserialize_with",
                "flatten",
                "skip",
                "skip_deserializing",
            ]),
            serde,
        }
    };
    fields.iter().zip(fields.members()).map(field).collect()
}

/// The path of `penstock`, under the name that the user's manifest gives it.
fn dependency() -> TokenStream {
    match crate_name("penstock") {
        Ok(FoundCrate::Name(name)) => syn::parse_str::<Ident>(&name)
            .or_else(|_| syn::parse_str(&format!("r#{name}")))
            .map_or_else(|_| quote!(::penstock), |name| quote!(::#name)),
        // A doctest of the crate itself, or a build without cargo.
        _ => quote!(::penstock),
    }
}

impl<'a> Container<'a> {
    pub fn read(input: &'a DeriveInput, errors: &mut Vec<Error>) -> Self {
        let (serde, own) = (Serde::read(&input.attrs), Own::read(&input.attrs, true, errors));
        if let Some(lifetime) = input.generics.lifetimes().next() {
            errors.push(Error::new_spanned(
                lifetime,
                "a record outlives its input, so it cannot borrow: use `String` or `Text`",
            ));
        }
        let variant = |variant: &'a syn::Variant, errors: &mut Vec<Error>| {
            let own = Serde::read(&variant.attrs);
            Variant {
                ident: &variant.ident,
                name: own.text("rename").map_or_else(
                    || renamed(&variant.ident, serde.text("rename_all"), true),
                    str::to_owned,
                ),
                read_as: own.read_as(renamed(
                    &variant.ident,
                    serde.reading("rename_all").next(),
                    true,
                )),
                skipped: own.has(&["skip"]),
                shape: &variant.fields,
                fields: fields(
                    &variant.fields,
                    Rules::of(&own, "rename_all").or(Rules::of(&serde, "rename_all_fields")),
                    errors,
                ),
                serde: own,
            }
        };
        let body = match &input.data {
            Data::Struct(data) => {
                Body::Struct(fields(&data.fields, Rules::of(&serde, "rename_all"), errors))
            }
            Data::Enum(data) => {
                Body::Enum(data.variants.iter().map(|each| variant(each, errors)).collect())
            }
            Data::Union(data) => {
                errors.push(Error::new_spanned(data.union_token, "a union cannot be a record"));
                Body::Enum(Vec::new())
            }
        };
        Self {
            penstock: own.penstock.unwrap_or_else(dependency),
            with: own.with.or_else(|| syn::parse_str(serde.text("into")?).ok()),
            number: own.number,
            transparent: serde.has(&["transparent"]),
            retagged: serde.has(&["tag", "untagged"]),
            converted: serde.has(&["from", "try_from", "remote"]),
            serde,
            body,
        }
    }
}

//! The expression that builds a type's `Schema`.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Member, Type};

use super::attributes::{Body, Container, Field, Variant};

/// Whether a field's type has to be a record.
#[derive(Clone, Copy)]
enum Types {
    Records,
    /// Any type will do, as in a tagged enum. One that is no record has the schema `Any`.
    Any,
}

pub(super) fn of(container: &Container<'_>) -> TokenStream {
    let penstock = &container.penstock;
    match (&container.with, &container.body) {
        (Some(with), _) => of_type(with, penstock),
        (_, Body::Enum(variants)) if container.retagged => of_tagged(container, variants),
        _ if container.retagged => quote!(#penstock::Schema::Any),
        (_, Body::Struct(fields)) => {
            of_fields(fields, container.transparent, Types::Records, penstock)
        }
        (_, Body::Enum(variants)) => {
            let variants = variants.iter().filter(|variant| !variant.skipped).map(|variant| {
                let schema = of_fields(&variant.fields, false, Types::Records, penstock);
                let name = &variant.name;
                quote!(#penstock::Field::new(#name, #schema))
            });
            quote!(#penstock::Schema::Enum(::std::vec![#(#variants),*]))
        }
    }
}

fn of_tagged(container: &Container<'_>, variants: &[Variant<'_>]) -> TokenStream {
    let Container { penstock, serde, .. } = container;
    // A row of columns has those of every variant, which `deny_unknown_fields` would refuse.
    let is_regular = !serde.has(&["deny_unknown_fields"])
        && !variants.iter().any(|it| it.serde.has(&["untagged", "with", "serialize_with"]));
    let Some(tag) = serde.text("tag").filter(|_| is_regular) else {
        return quote!(#penstock::Schema::Any);
    };
    let content = match serde.text("content") {
        Some(name) => quote!(::core::option::Option::Some(#name)),
        None => quote!(::core::option::Option::None),
    };
    let variants = variants.iter().filter(|variant| !variant.skipped);
    let variants = variants.map(|variant| of_fields(&variant.fields, false, Types::Any, penstock));
    quote!({
        #[allow(unused_imports)]
        use #penstock::__private::field::Otherwise as _;
        #penstock::__private::tagged(#tag, #content, ::std::vec![#(#variants),*])
    })
}

fn of_type(ty: &Type, penstock: &TokenStream) -> TokenStream {
    quote!(<#ty as #penstock::Record>::schema())
}

fn of_field(field: &Field<'_>, types: Types, penstock: &TokenStream) -> TokenStream {
    let Field { ty, custom, .. } = field;
    match (&field.with, types) {
        (Some(with), _) => {
            let stated = of_type(with, penstock);
            quote!(#penstock::__private::stated_for::<#ty>(#stated, !#custom))
        }
        _ if *custom => quote!(#penstock::Schema::Any),
        (_, Types::Records) => of_type(ty, penstock),
        (_, Types::Any) => {
            quote!(#penstock::__private::field::Field::<#ty>(::core::marker::PhantomData).schema())
        }
    }
}

fn of_fields(
    all: &[Field<'_>],
    transparent: bool,
    types: Types,
    penstock: &TokenStream,
) -> TokenStream {
    let fields: Vec<_> = all.iter().filter(|field| !field.skipped).collect();
    let schemas = fields.iter().map(|field| of_field(field, types, penstock));
    match (all.first().map(|field| &field.member), &fields[..]) {
        (None, _) => quote!(#penstock::Schema::Unit),
        (_, [only, ..]) if transparent => of_field(only, types, penstock),
        (Some(Member::Unnamed(_)), [only]) if all.len() == 1 => of_field(only, types, penstock),
        (Some(Member::Unnamed(_)), _) => {
            quote!(#penstock::Schema::Tuple(::std::vec![#(#schemas),*]))
        }
        (Some(Member::Named(_)), _) => {
            let columns =
                fields.iter().zip(schemas).map(|(Field { name, flattened, .. }, schema)| {
                    match flattened {
                        true => quote!(#penstock::__private::flattened(#schema)),
                        false => quote!(::std::vec![#penstock::Field::new(#name, #schema)]),
                    }
                });
            quote!(#penstock::Schema::Struct(<[::std::vec::Vec<#penstock::Field>]>::concat(&[#(#columns),*])))
        }
    }
}

/// The fields that serde fills from the column of their own name, and from nothing else.
fn independent<'f>(fields: &'f [Field<'f>]) -> impl Iterator<Item = &'f Field<'f>> {
    let reads = |field: &Field<'_>, column: &String| field.read_as.contains(column);
    fields.iter().filter(move |field| {
        let readers = fields.iter().filter(|other| reads(other, &field.name)).count();
        field.plain && reads(field, &field.name) && readers == 1
    })
}

/// The method that lists the fields which a source may leave empty.
pub(super) fn plain_text_fields(container: &Container<'_>) -> Option<TokenStream> {
    let (Body::Struct(fields), false) = (&container.body, container.converted) else { return None };
    let penstock = &container.penstock;
    let fields = independent(fields).filter_map(|Field { member, name, ty, .. }| {
        let Member::Named(field) = member else { return None };
        let field = syn::ext::IdentExt::unraw(field).to_string();
        Some(quote!(if #penstock::__private::is_plain_text::<#ty>() { __fields.push((#field, #name)); }))
    });
    Some(quote! {
        fn plain_text_fields() -> ::std::vec::Vec<(&'static str, &'static str)> {
            let mut __fields = ::std::vec::Vec::new();
            if #penstock::__private::is_read_by_derive::<Self>() {
                #(#fields)*
            }
            __fields
        }
    })
}

/// The method that lists the fields whose columns a source may leave unread.
pub(super) fn plain_fields(container: &Container<'_>) -> Option<TokenStream> {
    let Body::Struct(fields) = &container.body else { return None };
    if container.converted || container.transparent || container.with.is_some() {
        return None;
    }
    let penstock = &container.penstock;
    let fields = independent(fields).filter_map(|Field { member, name, .. }| {
        let Member::Named(field) = member else { return None };
        let field = syn::ext::IdentExt::unraw(field).to_string();
        Some(quote!((#field, #name)))
    });
    Some(quote! {
        fn plain_fields() -> &'static [(&'static str, &'static str)] {
            if #penstock::__private::is_read_by_derive::<Self>() { &[#(#fields),*] } else { &[] }
        }
    })
}

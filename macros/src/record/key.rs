//! Makes a record a key wherever all its fields are.
//!
//! The bounds are written with `for<'a>`, which has the compiler check them where the type is used
//! as a key, and not where it is declared. A variant is written by serde's name for it, so
//! that adding or reordering variants changes no key.

use proc_macro2::{TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote};
use syn::{DeriveInput, Ident};

use super::attributes::{Body, Container, Field};

/// The code for the fields of a struct or of one variant.
struct Parts {
    bounds: TokenStream,
    pattern: TokenStream,
    encode: TokenStream,
    decode: TokenStream,
    schema: TokenStream,
    variants: TokenStream,
}

fn parts(fields: &[Field<'_>], penstock: &TokenStream) -> Parts {
    let [mut bounds, mut pattern, mut encode, mut decode, mut schema, mut variants]: [TokenStream;
        6] = Default::default();
    for (at, Field { member, ty, with, custom, .. }) in fields.iter().enumerate() {
        let local = format_ident!("__field{at}");
        let (key, value, unwrap) = if with.is_some() || *custom {
            let value = quote!(&#penstock::AsKey(::core::clone::Clone::clone(#local)));
            quote!(for<'__a> #ty: ::core::clone::Clone,).to_tokens(&mut bounds);
            (quote!(#penstock::AsKey<#ty>), value, quote!(.0))
        } else {
            (quote!(#ty), quote!(#local), quote!())
        };
        let name = member.to_token_stream().to_string();
        quote!(for<'__a> #key: #penstock::Key + #penstock::OwnedKey,).to_tokens(&mut bounds);
        quote!(#member: #local,).to_tokens(&mut pattern);
        quote!(<#key as #penstock::Key>::encode(#value, __out);).to_tokens(&mut encode);
        quote!(#member: <#key as #penstock::OwnedKey>::decode(__input)? #unwrap,)
            .to_tokens(&mut decode);
        quote!(#penstock::Field::new(#name, <#key as #penstock::OwnedKey>::key_schema()),)
            .to_tokens(&mut schema);
        quote!(<#key as #penstock::OwnedKey>::variants(__names);).to_tokens(&mut variants);
    }
    Parts { bounds, pattern, encode, decode, schema, variants }
}

fn mentions(tokens: TokenStream, name: &Ident) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(ident) => ident == *name || ident == "Self",
        TokenTree::Group(group) => mentions(group.stream(), name),
        _ => false,
    })
}

pub(super) fn impls(
    container: &Container<'_>,
    input: &DeriveInput,
    own_bounds: &TokenStream,
) -> TokenStream {
    let (penstock, name) = (&container.penstock, &input.ident);
    let (bounds, encode, decode, schema, variants) = match &container.body {
        Body::Struct(fields) => {
            let Parts { bounds, pattern, encode, decode, schema, variants } =
                parts(fields, penstock);
            let schema = quote!(#penstock::Schema::Struct(::std::vec![#schema]));
            (
                bounds,
                quote!(let Self { #pattern } = self; #encode),
                quote!(Self { #decode }),
                schema,
                variants,
            )
        }
        Body::Enum(variants) if variants.is_empty() => return TokenStream::new(),
        Body::Enum(variants) => {
            let [mut all_bounds, mut encoders, mut decoders, mut names]: [TokenStream; 4] =
                Default::default();
            for (at, variant) in variants.iter().enumerate() {
                let Parts { bounds, pattern, encode, decode, variants: inner, .. } =
                    parts(&variant.fields, penstock);
                let (ident, mut tag) = (variant.ident, variant.name.clone());
                // Serde may write several variants alike, and they are different keys all the same.
                if variants[..at].iter().any(|earlier| earlier.name == tag) {
                    tag = format!("{tag}::{ident}");
                }
                names.extend(quote!(__names.push(#tag); #inner));
                all_bounds.extend(bounds);
                encoders.extend(quote!(Self::#ident { #pattern } => { #penstock::Key::encode(#tag, __out); #encode }));
                decoders.extend(quote!(#tag => Self::#ident { #decode },));
            }
            let unknown = quote!(__other => return ::core::result::Result::Err(#penstock::__private::unknown_variant(__other)));
            let schema = quote!(#penstock::Schema::Enum(::std::vec::Vec::new()));
            (
                all_bounds,
                quote!(match self { #encoders }),
                quote!(match __input.str()? { #decoders #unknown }),
                schema,
                names,
            )
        }
    };
    // The bounds of a type that contains itself would be circular.
    if mentions(bounds.clone(), name) {
        return TokenStream::new();
    }
    let (generics, arguments, _) = input.generics.split_for_impl();
    quote! {
        #[automatically_derived]
        #[diagnostic::do_not_recommend]
        impl #generics #penstock::Key for #name #arguments where #own_bounds #bounds Self: 'static {
            type Owned = Self;
            type Joined = Self;

            #[inline]
            fn encode(&self, __out: &mut #penstock::__private::KeyWriter) {
                __out.exact(|__out| { #encode });
            }
        }

        #[automatically_derived]
        #[diagnostic::do_not_recommend]
        impl #generics #penstock::OwnedKey for #name #arguments where #own_bounds #bounds Self: 'static {
            fn decode(__input: &mut #penstock::__private::Cursor<'_>) -> #penstock::Result<Self> {
                ::core::result::Result::Ok(#decode)
            }

            fn key_schema() -> #penstock::Schema {
                #schema
            }

            fn variants(__names: &mut ::std::vec::Vec<&'static str>) {
                #variants
            }
        }
    }
}

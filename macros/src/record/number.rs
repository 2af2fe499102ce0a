//! Makes a number of a newtype that has `#[record(number)]`.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{DeriveInput, Error};

use super::attributes::{Body, Container, Field};

pub(super) fn impls(container: &Container<'_>, input: &DeriveInput) -> syn::Result<TokenStream> {
    let Some(word) = &container.number else { return Ok(TokenStream::new()) };
    let how = "a `number` is a struct of one field, which is a number, such as `struct Cents(i64)`";
    let Body::Struct(fields) = &container.body else { return Err(Error::new_spanned(word, how)) };
    let [Field { member, ty, .. }] = &fields[..] else { return Err(Error::new_spanned(word, how)) };
    let (penstock, name) = (&container.penstock, &input.ident);
    let (generics, arguments, _) = input.generics.split_for_impl();
    let own = input.generics.where_clause.iter().flat_map(|clause| &clause.predicates);
    let inner = quote!(<#ty as #penstock::aggregate::Number>);
    let outcome = |value| quote!(::core::result::Result<#value, #penstock::BoxError>);
    let (of_self, of_mean) = (outcome(quote!(Self)), outcome(quote!(Self::Mean)));
    Ok(quote! {
        #[automatically_derived]
        impl #generics #penstock::aggregate::Number for #name #arguments
        where #(#own,)* #ty: #penstock::aggregate::Number, Self: #penstock::Data + ::core::marker::Copy {
            type Sum = Self;
            type Mean = #inner::Mean;
            type Wide = #inner::Wide;

            #[inline]
            fn widen(self) -> Self::Wide {
                #inner::widen(self.#member)
            }

            fn narrow(__sum: Self::Wide) -> #of_self {
                <Self as #penstock::aggregate::Number>::of_sum(__sum)
            }

            fn of_sum(__sum: Self::Wide) -> #of_self {
                #inner::of_sum(__sum).map(|__value| Self { #member: __value })
            }

            fn mean(__sum: Self::Wide, __count: u64) -> #of_mean {
                #inner::mean(__sum, __count)
            }

            fn float(__sum: Self::Wide) -> f64 {
                #inner::float(__sum)
            }
        }
    })
}

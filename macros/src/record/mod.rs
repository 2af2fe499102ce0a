//! `#[derive(Record)]`: read the attributes, then write the schema, the key and the derived form.

mod attributes;
mod derived;
mod key;
mod number;
mod schema;

use attributes::Container;
use proc_macro2::TokenStream;
use quote::quote;
use syn::DeriveInput;

pub(crate) fn derive(input: &DeriveInput) -> TokenStream {
    let mut errors = Vec::new();
    let container = Container::read(input, &mut errors);
    let (name, penstock) = (&input.ident, &container.penstock);
    let (generics, arguments, _) = input.generics.split_for_impl();
    let own = input.generics.where_clause.iter().flat_map(|clause| &clause.predicates);
    let own = quote!(#(#own,)*);
    let parameters: Vec<_> =
        input.generics.type_params().map(|parameter| &parameter.ident).collect();
    // An error about a generic record should name the parameter that is at fault.
    let quiet = parameters.is_empty().then(|| quote!(#[diagnostic::do_not_recommend]));
    // A broken derive still gives the type its traits, so that its one error is the only one.
    let schema =
        if errors.is_empty() { schema::of(&container) } else { quote!(#penstock::Schema::Any) };
    let plain_text = schema::plain_text_fields(&container);
    let plain = schema::plain_fields(&container);
    let key = key::impls(&container, input, &own);
    let bounds = quote!(#own #(#parameters: #penstock::Record,)*);
    let derived = derived::impls(&container, input, &bounds).filter(|_| errors.is_empty());
    let register =
        derived.is_some().then(|| quote!(#penstock::__private::derived::register::<Self>();));
    // Without serde's derives, `for<'a>` keeps the impl quiet, and this check gives the one error.
    let is_row = input.generics.params.is_empty().then(|| {
        quote! {
            const _: fn() = || { #penstock::__private::row_type::<#name, _>() };

            #penstock::__private::inventory::submit!(#penstock::__private::derived::Root(|| {
                #[allow(unused_imports)]
                use #penstock::__private::field::Otherwise as _;
                #penstock::__private::field::Field::<#name>(::core::marker::PhantomData).register_root()
            }));
        }
    });
    let number = number::impls(&container, input).map_err(|error| errors.push(error)).ok();
    let errors = errors.iter().map(syn::Error::to_compile_error);
    let impls = quote! {
        #[automatically_derived]
        #quiet
        impl #generics #penstock::Record for #name #arguments where #own for<'__a> Self: #penstock::Data, #(#parameters: #penstock::Record,)* {
            fn schema() -> #penstock::Schema {
                #register
                #penstock::__private::guarded::<Self>(|| #schema)
            }

            #plain_text
            #plain
        }

        #[automatically_derived]
        #[diagnostic::do_not_recommend]
        impl #generics #penstock::aggregate::Argument for #name #arguments where #own for<'__a> Self: ::core::clone::Clone {
            type Value = Self;
            type Presence = #penstock::aggregate::Always;

            #[inline]
            fn value(&self) -> ::core::option::Option<Self> {
                ::core::option::Option::Some(::core::clone::Clone::clone(self))
            }
        }

        #[automatically_derived]
        impl #generics #penstock::__private::HasFields for #name #arguments where #own {}

        #key
        #number
        #derived
        #is_row
    };
    let impls = input.generics.lifetimes().next().is_none().then_some(impls);
    quote!(#(#errors)* #impls)
}

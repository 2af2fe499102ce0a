//! The derived form of a record that has serde attributes: a twin of the type without them, whose
//! serde derives read and write the record itself.
//!
//! The twin keeps the defaults, and has serde's names as aliases. So a stored record can still gain
//! a field with a default, and a field can be renamed in Rust if serde keeps its old name.

use proc_macro2::{Group, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote};
use syn::ext::IdentExt;
use syn::{Data, DeriveInput, Member};

use super::attributes::{Body, Container, Field, Serde};

/// The attributes that make a `Serialize` write anything but the fields as they are.
const CHANGE_OUTPUT: [&str; 8] =
    ["with", "serialize_with", "flatten", "into", "tag", "untagged", "transparent", "remote"];

struct Twin<'a> {
    container: &'a Container<'a>,
    /// The record's type, in a form that serves in expressions too.
    record: TokenStream,
    twin: TokenStream,
    /// Functions of the twin, for the fields whose types may lack serde's traits.
    functions: Vec<TokenStream>,
    /// Tests that those of them which have no other way to be written do have the traits.
    conditions: Vec<TokenStream>,
    /// Stands for the type of each such field.
    probes: Vec<TokenStream>,
    /// No serde name is the Rust name of another field or variant.
    names_are_clear: bool,
}

fn rust_name(member: &Member) -> String {
    match member {
        Member::Named(ident) => ident.unraw().to_string(),
        Member::Unnamed(index) => index.index.to_string(),
    }
}

fn is_option(ty: &syn::Type) -> bool {
    let syn::Type::Path(ty) = ty else { return false };
    ty.path.segments.last().is_some_and(|last| last.ident == "Option")
}

impl Twin<'_> {
    /// In the twin, `Self` would be the twin.
    fn without_self(&self, tokens: TokenStream) -> TokenStream {
        let replaced = |token| match token {
            TokenTree::Ident(ident) if ident == "Self" => self.record.clone(),
            TokenTree::Group(group) => {
                Group::new(group.delimiter(), self.without_self(group.stream())).into_token_stream()
            }
            token => token.into_token_stream(),
        };
        tokens.into_iter().map(replaced).collect()
    }

    /// The path that an attribute names.
    fn path(&self, serde: &Serde, attribute: &str) -> Option<TokenStream> {
        Some(self.without_self(serde.text(attribute)?.parse().ok()?))
    }

    /// The `default` attribute, as the twin needs it.
    fn default(&self, serde: &Serde) -> Option<TokenStream> {
        let path = self.path(serde, "default").map(|path| path.to_string()).into_iter();
        serde.has(&["default"]).then(|| quote!(#[serde(default #(= #path)*)]))
    }

    /// The attributes that have an item read by its serde names too. `taken` starts as the Rust
    /// names of all its kind.
    fn aliases(&mut self, own: &str, names: Vec<&String>, taken: &mut Vec<String>) -> TokenStream {
        let mut aliases = Vec::new();
        for name in names.into_iter().filter(|name| *name != own && !name.is_empty()) {
            if !taken.contains(name) {
                taken.push(name.clone());
                aliases.push(name);
            } else if !aliases.contains(&name) {
                self.names_are_clear = false;
            }
        }
        quote!(#(#[serde(alias = #aliases)])*)
    }

    /// What serde gives a field that it does not read.
    fn skipped_value(&self, Field { member, serde, .. }: &Field<'_>) -> TokenStream {
        let call = |serde| match self.path(serde, "default") {
            Some(path) => quote!(#path()),
            None => quote!(::core::default::Default::default()),
        };
        let (record, whole) = (&self.record, &self.container.serde);
        if whole.has(&["default"]) && !serde.has(&["default"]) {
            let whole = call(whole);
            return quote!({ let __whole: #record = #whole; ::core::clone::Clone::clone(&__whole.#member) });
        }
        call(serde)
    }

    /// The attributes of a field whose type is not known to be a record. Where that type lacks
    /// serde's traits, the field's own attributes say how to write it, unless they are `overruled`.
    fn probed(&mut self, field: &Field<'_>, ty: &TokenStream, overruled: bool) -> TokenStream {
        let (penstock, serde) = (&self.container.penstock, &field.serde);
        let probe = quote!(#penstock::__private::field::Field::<#ty>(::core::marker::PhantomData));
        self.probes.push(probe.clone());
        let function = |one_way, suffix| {
            self.path(serde, one_way)
                .or_else(|| self.path(serde, "with").map(|with| quote!(#with::#suffix)))
        };
        let (writer, reader) = (
            function("serialize_with", quote!(serialize)),
            function("deserialize_with", quote!(deserialize)),
        );
        let skipped = !overruled && serde.has(&["skip", "skip_deserializing"]);
        let (write, read) = if skipped {
            let default = self.skipped_value(field);
            let record = self.record.clone().into_iter().next().map(|name| name.to_string());
            let name = format!("{}.{}", record.unwrap_or_default(), rust_name(&field.member));
            (
                quote!(#penstock::__private::field::write_skipped(#name, #probe.differ(__value, || #default), __out)),
                quote!(#penstock::__private::field::read_skipped(__input, #default)),
            )
        } else if !overruled
            && !serde.has(&["skip_serializing"])
            && (writer.is_some() || reader.is_some())
        {
            let writer = writer.unwrap_or(quote!(__serde::Serialize::serialize));
            let reader = reader.unwrap_or(quote!(__serde::Deserialize::deserialize));
            (quote!(#writer(__value, __out)), quote!(#reader(__input)))
        } else {
            self.conditions.push(quote!(#probe.has_serde()));
            let never = quote!(::core::unreachable!("such a record is left to serde"));
            (never.clone(), never)
        };
        let (twin, at) = (&self.twin, self.functions.len());
        let [writing, reading, missing] =
            ["write", "read", "missing"].map(|verb| format_ident!("{verb}{at}"));
        let path = |function| quote!(#twin::#function).to_string();
        let (serialize_with, deserialize_with) = (path(&writing), path(&reading));
        let (default, default_path) = (skipped.then(|| self.skipped_value(field)), path(&missing));
        let attribute = match &field.member {
            Member::Named(_) if skipped => Some(quote!(#[serde(default = #default_path)])),
            // Serde gives a missing `Option` no `None` once a function reads it.
            Member::Named(_)
                if is_option(field.ty)
                    && !serde.has(&["default"])
                    && !self.container.serde.has(&["default"]) =>
            {
                Some(quote!(#[serde(default)]))
            }
            _ if skipped => None,
            _ => self.default(serde),
        };
        let default = default.into_iter();
        self.functions.push(quote! {
            fn #writing<__S: __serde::Serializer>(__value: &#ty, __out: __S) -> ::core::result::Result<__S::Ok, __S::Error> {
                #probe.write(__value, __out, |__value, __out| #write)
            }

            fn #reading<'__de, __D: __serde::Deserializer<'__de>>(__input: __D) -> ::core::result::Result<#ty, __D::Error> {
                #probe.read(__input, |__input| #read)
            }

            #(fn #missing() -> #ty { #default })*
        });
        quote!(#[serde(serialize_with = #serialize_with, deserialize_with = #deserialize_with)] #attribute)
    }

    /// The fields of a struct or a variant, with their brackets. `outer` are that item's attributes.
    fn fields(&mut self, fields: &[Field<'_>], shape: &syn::Fields, outer: &Serde) -> TokenStream {
        const OVERRULING: [&str; 9] = [
            "from",
            "try_from",
            "into",
            "with",
            "serialize_with",
            "deserialize_with",
            "skip",
            "skip_serializing",
            "skip_deserializing",
        ];
        let Container { with, retagged, serde: whole, .. } = self.container;
        let overruled = outer.has(&OVERRULING) || whole.has(&OVERRULING);
        let mut taken: Vec<_> = fields.iter().map(|field| rust_name(&field.member)).collect();
        let mut all = Vec::new();
        for field in fields {
            let Field { member, name, read_as, serde, .. } = field;
            let ty = self.without_self(field.ty.to_token_stream());
            // The schema names the type of such a field as a record, so it has serde's traits.
            let is_described = !(with.is_some() || *retagged || outer.has(&["skip"]));
            let is_record =
                is_described && !(field.skipped || field.custom || field.with.is_some());
            let attributes = match is_record && !serde.has(&["skip_deserializing"]) {
                true => self.default(serde),
                false => Some(self.probed(field, &ty, overruled)),
            };
            all.push(match member {
                Member::Named(ident) => {
                    let names = read_as.iter().chain([name]).collect();
                    let aliases = self.aliases(&rust_name(member), names, &mut taken);
                    quote!(#aliases #attributes #ident: #ty)
                }
                Member::Unnamed(_) => quote!(#attributes #ty),
            });
        }
        match shape {
            syn::Fields::Named(_) => quote!({ #(#all),* }),
            syn::Fields::Unnamed(_) => quote!((#(#all),*)),
            syn::Fields::Unit => quote!(),
        }
    }
}

/// The serde attributes of the type, of its variants and of its fields.
fn all_attributes<'a>(container: &'a Container<'_>) -> Vec<&'a Serde> {
    let mut all = vec![&container.serde];
    match &container.body {
        Body::Struct(fields) => all.extend(fields.iter().map(|field| &field.serde)),
        Body::Enum(variants) => {
            for variant in variants {
                all.push(&variant.serde);
                all.extend(variant.fields.iter().map(|field| &field.serde));
            }
        }
    }
    all
}

/// `None` for a record without attributes, whose derived form is what serde writes anyway.
pub(super) fn impls(
    container: &Container<'_>,
    input: &DeriveInput,
    bounds: &TokenStream,
) -> Option<TokenStream> {
    let attributes = all_attributes(container);
    if !attributes.iter().any(|serde| serde.matters()) {
        return None;
    }
    let (penstock, name) = (&container.penstock, &input.ident);
    let (generics, arguments, _) = input.generics.split_for_impl();
    let turbofish = arguments.as_turbofish();
    let mut twin = Twin {
        container,
        record: quote!(#name #turbofish),
        twin: quote!(__Twin #turbofish),
        functions: Vec::new(),
        conditions: Vec::new(),
        probes: Vec::new(),
        names_are_clear: true,
    };
    let bounds = twin.without_self(bounds.clone());
    let item = match (&container.body, &input.data) {
        (Body::Struct(fields), Data::Struct(data)) => {
            let fields = twin.fields(fields, &data.fields, &container.serde);
            match data.fields {
                syn::Fields::Named(_) => quote!(struct __Twin #generics where #bounds #fields),
                _ => quote!(struct __Twin #generics #fields where #bounds;),
            }
        }
        (Body::Enum(variants), _) => {
            let mut taken: Vec<_> =
                variants.iter().map(|each| each.ident.unraw().to_string()).collect();
            let variants = variants.iter().map(|variant| {
                let (ident, names) = (variant.ident, variant.read_as.iter().chain([&variant.name]));
                let aliases = twin.aliases(&ident.unraw().to_string(), names.collect(), &mut taken);
                let fields = twin.fields(&variant.fields, variant.shape, &variant.serde);
                quote!(#aliases #ident #fields)
            });
            quote!(enum __Twin #generics where #bounds { #(#variants),* })
        }
        _ => return None,
    };
    let (remote, default) = (name.to_string(), twin.default(&container.serde));
    let as_derived =
        twin.names_are_clear && !attributes.iter().any(|serde| serde.has(&CHANGE_OUTPUT));
    let Twin { functions, conditions, probes, twin, .. } = twin;
    Some(quote! {
        #[allow(warnings, clippy::all, clippy::pedantic)]
        const _: () = {
            use #penstock::__private::{field::Otherwise as _, serde as __serde};

            #[derive(__serde::Serialize, __serde::Deserialize)]
            #[serde(crate = "__serde", remote = #remote, bound = "")]
            #default
            #item

            impl #generics __Twin #arguments where #bounds {
                #(#functions)*
            }

            impl #generics #penstock::__private::derived::Derived for #name #arguments where #bounds for<'__a> Self: #penstock::Data {
                const SERIALIZES_AS_DERIVED: bool = #as_derived;

                fn is_possible() -> bool {
                    true #(&& #conditions)*
                }

                fn register_fields() {
                    #(#probes.register();)*
                }

                fn write<__S: __serde::Serializer>(&self, __out: __S) -> ::core::result::Result<__S::Ok, __S::Error> {
                    #twin::serialize(self, __out)
                }

                fn read<'__de, __D: __serde::Deserializer<'__de>>(__input: __D) -> ::core::result::Result<Self, __D::Error> {
                    #twin::deserialize(__input)
                }
            }
        };
    })
}

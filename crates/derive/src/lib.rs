//! The derive macro for `forebay::Footprint`. Use it through the `forebay` crate.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{
    Attribute, Data, DeriveInput, Error, Fields, GenericArgument, Ident, PathArguments, Result,
    Type, TypeParamBound, WherePredicate, parse_quote,
};

/// Implements `Footprint` for a struct or an enum, as the sum of its fields.
///
/// A field marked `#[footprint(scaffolding)]` counts nothing beyond its own size, and may have any
/// type. So does one whose type is a parameter declared as an iterator or a closure. Other type
/// parameters must implement `Footprint` if a field owns them.
#[proc_macro_derive(Footprint, attributes(footprint))]
pub fn derive_footprint(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    let input = syn::parse_macro_input!(input as DeriveInput);
    expand(&input).unwrap_or_else(Error::into_compile_error).into()
}

fn expand(input: &DeriveInput) -> Result<TokenStream> {
    refuse_attribute(&input.attrs)?;
    let mut owned = Vec::new();
    let mut arms = Vec::new();
    match &input.data {
        Data::Struct(data) => {
            arms.push(arm(quote!(Self), &data.fields, input, &mut owned)?);
        }
        Data::Enum(data) => {
            for variant in &data.variants {
                refuse_attribute(&variant.attrs)?;
                let name = &variant.ident;
                arms.push(arm(quote!(Self::#name), &variant.fields, input, &mut owned)?);
            }
        }
        Data::Union(data) => {
            let message =
                "a union does not say which field it holds: implement `Footprint` by hand";
            return Err(Error::new_spanned(data.union_token, message));
        }
    }

    let mut generics = input.generics.clone();
    let bounds =
        owned.iter().map(|ty| -> WherePredicate { parse_quote!(#ty: ::forebay::Footprint) });
    generics.make_where_clause().predicates.extend(bounds);
    let (parameters, arguments, bounds) = generics.split_for_impl();
    let (name, meter) = (&input.ident, meter());
    Ok(quote! {
        #[automatically_derived]
        impl #parameters ::forebay::Footprint for #name #arguments #bounds {
            fn measure<'__meter>(&'__meter self, #meter: &mut ::forebay::Meter<'__meter>) {
                match *self { #(#arms)* }
            }
        }
    })
}

fn meter() -> Ident {
    Ident::new("__meter", Span::call_site())
}

/// The match arm that measures `fields`. Adds the types that need a bound to `owned`.
fn arm<'a>(
    path: TokenStream,
    fields: &'a Fields,
    input: &DeriveInput,
    owned: &mut Vec<&'a Type>,
) -> Result<TokenStream> {
    let (mut bindings, mut calls, meter) = (Vec::new(), Vec::new(), meter());
    for (index, (field, member)) in fields.iter().zip(fields.members()).enumerate() {
        if is_scaffolding(&field.attrs)? || owns_nothing(&field.ty, input) {
            continue;
        }
        find_parameters(&field.ty, input, owned);
        // The span puts an error about an unknown type on its field.
        let span = field.ty.span().resolved_at(Span::call_site());
        let binding = format_ident!("__field{index}", span = span);
        bindings.push(quote!(#member: ref #binding));
        calls.push(quote_spanned!(span=> #meter.add(#binding);));
    }
    Ok(quote!(#path { #(#bindings,)* .. } => { #(#calls)* }))
}

fn ours(attributes: &[Attribute]) -> impl Iterator<Item = &Attribute> {
    attributes.iter().filter(|attribute| attribute.path().is_ident("footprint"))
}

fn refuse_attribute(attributes: &[Attribute]) -> Result<()> {
    ours(attributes).next().map_or(Ok(()), |attribute| {
        Err(Error::new_spanned(attribute, "`#[footprint(scaffolding)]` goes on a field"))
    })
}

fn is_scaffolding(attributes: &[Attribute]) -> Result<bool> {
    ours(attributes).try_fold(false, |_, attribute| match attribute.parse_args::<Ident>() {
        Ok(word) if word == "scaffolding" => Ok(true),
        _ => Err(Error::new_spanned(attribute, "expected `#[footprint(scaffolding)]`")),
    })
}

/// Whether `ty` is a function pointer, or a parameter that is declared as an iterator or a
/// closure. No impl can cover all of either.
fn owns_nothing(ty: &Type, input: &DeriveInput) -> bool {
    let Type::Path(path) = ty else { return matches!(ty, Type::FnPtr(_)) };
    let Some(name) = path.path.get_ident() else { return false };
    let inline =
        input.generics.type_params().filter(|it| it.ident == *name).flat_map(|it| &it.bounds);
    let clauses = input.generics.where_clause.iter().flat_map(|clause| &clause.predicates);
    let later = clauses.filter_map(|predicate| match predicate {
        WherePredicate::Type(it) => match &it.bounded_ty {
            Type::Path(bounded) if bounded.path.is_ident(name) => Some(&it.bounds),
            _ => None,
        },
        _ => None,
    });
    let traits = ["Iterator", "DoubleEndedIterator", "ExactSizeIterator", "Fn", "FnMut", "FnOnce"];
    inline
        .chain(later.flatten())
        .any(|bound| matches!(bound, TypeParamBound::Trait(it) if ends_in(&it.path, &traits)))
}

fn ends_in(path: &syn::Path, names: &[&str]) -> bool {
    path.segments.last().is_some_and(|last| names.iter().any(|name| last.ident == name))
}

/// Finds the type parameters, and their associated types, that `ty` owns. Bounding `ty` itself
/// would send the compiler round in circles on a recursive type.
fn find_parameters<'a>(ty: &'a Type, input: &DeriveInput, owned: &mut Vec<&'a Type>) {
    match ty {
        Type::Array(array) => find_parameters(&array.elem, input, owned),
        Type::Slice(slice) => find_parameters(&slice.elem, input, owned),
        Type::Group(group) => find_parameters(&group.elem, input, owned),
        Type::Paren(paren) => find_parameters(&paren.elem, input, owned),
        Type::Tuple(tuple) => {
            tuple.elems.iter().for_each(|ty| find_parameters(ty, input, owned));
        }
        Type::Path(path) if !ends_in(&path.path, &["PhantomData", "Weak"]) => {
            let first = &path.path.segments[0].ident;
            if *first == input.ident {
                return;
            }
            if path.qself.is_some() || input.generics.type_params().any(|it| it.ident == *first) {
                return owned.push(ty);
            }
            for segment in &path.path.segments {
                let PathArguments::AngleBracketed(list) = &segment.arguments else { continue };
                for argument in &list.args {
                    match argument {
                        GenericArgument::Type(ty) if !owns_nothing(ty, input) => {
                            find_parameters(ty, input, owned);
                        }
                        _ => {}
                    }
                }
            }
        }
        _ => {}
    }
}

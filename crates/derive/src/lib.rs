//! The derive macro for `forebay::Footprint`. Use it through the `forebay` crate.
//!
//! The derived `measure` is one `match` on `self`, with an arm for the struct or for each variant,
//! which hands every field to the meter. For `struct Task<T> { rows: Vec<T>, id: u32 }` it is, in
//! essence:
//!
//! ```text
//! impl<T> Footprint for Task<T> where T: Footprint {
//!     fn measure<'a>(&'a self, meter: &mut Meter<'a>) {
//!         match *self {
//!             Self { ref rows, ref id } => { meter.add(rows); meter.add(id); }
//!         }
//!     }
//! }
//! ```
//!
//! Most of the code here works out the `where` clause. A macro sees only syntax, so it recognises
//! types and traits such as `PhantomData` and `Iterator` by their names.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{
    Attribute, Data, DeriveInput, Error, Fields, GenericArgument, Ident, PathArguments, Result,
    Type, TypeParamBound, WherePredicate, parse_quote,
};

/// A type parameter with one of these bounds is an iterator or a closure.
const ITERATOR_AND_CLOSURE_TRAITS: [&str; 6] =
    ["Iterator", "DoubleEndedIterator", "ExactSizeIterator", "Fn", "FnMut", "FnOnce"];

/// Types that keep no value of their type argument alive, so that it needs no bound.
const NON_OWNING_TYPES: [&str; 2] = ["PhantomData", "Weak"];

/// Implements `Footprint` for a struct or an enum, as the sum of its fields.
///
/// A field marked `#[footprint(scaffolding)]` counts nothing beyond its own size, and may have any
/// type. So does one whose type is a parameter declared as an iterator or a closure. Other type
/// parameters must implement `Footprint` if a field owns them.
///
/// # Errors
///
/// Compilation fails for a union, for a `footprint` attribute that is not on a field or has another
/// argument, and for a measured field whose type does not implement `Footprint`.
#[proc_macro_derive(Footprint, attributes(footprint))]
pub fn derive_footprint(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    let input = syn::parse_macro_input!(input as DeriveInput);
    expand(&input).unwrap_or_else(Error::into_compile_error).into()
}

/// Generates the `impl`, or the error to report in its place.
fn expand(input: &DeriveInput) -> Result<TokenStream> {
    reject_misplaced_attribute(&input.attrs)?;
    let mut needs_bound = Vec::new();
    let mut arms = Vec::new();
    match &input.data {
        Data::Struct(data) => {
            arms.push(measuring_arm(quote!(Self), &data.fields, input, &mut needs_bound)?);
        }
        Data::Enum(data) => {
            for variant in &data.variants {
                reject_misplaced_attribute(&variant.attrs)?;
                let name = &variant.ident;
                arms.push(measuring_arm(
                    quote!(Self::#name),
                    &variant.fields,
                    input,
                    &mut needs_bound,
                )?);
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
        needs_bound.iter().map(|ty| -> WherePredicate { parse_quote!(#ty: ::forebay::Footprint) });
    generics.make_where_clause().predicates.extend(bounds);
    let (parameters, arguments, bounds) = generics.split_for_impl();
    let name = &input.ident;
    let meter = meter_ident();
    Ok(quote! {
        #[automatically_derived]
        impl #parameters ::forebay::Footprint for #name #arguments #bounds {
            fn measure<'__meter>(&'__meter self, #meter: &mut ::forebay::Meter<'__meter>) {
                match *self { #(#arms)* }
            }
        }
    })
}

/// The name of the meter in generated code. Like that of each field's binding, it starts with two
/// underscores, so that it is unlikely to clash with a constant or unit struct of the user's.
fn meter_ident() -> Ident {
    Ident::new("__meter", Span::call_site())
}

/// Generates the match arm that measures `fields`, which are those of the struct or variant `path`.
/// Adds the types that must implement `Footprint` for that to `needs_bound`.
fn measuring_arm<'a>(
    path: TokenStream,
    fields: &'a Fields,
    input: &DeriveInput,
    needs_bound: &mut Vec<&'a Type>,
) -> Result<TokenStream> {
    let meter = meter_ident();
    let mut bindings = Vec::new();
    let mut calls = Vec::new();
    for (index, (field, member)) in fields.iter().zip(fields.members()).enumerate() {
        if is_scaffolding(&field.attrs)? || is_unmeasurable(&field.ty, input) {
            continue;
        }
        collect_owned_parameters(&field.ty, input, needs_bound);
        // With the span of the field's type, an error about a missing impl points at that type, and
        // not at the derive. Names still resolve as they do in the rest of the generated code.
        let span = field.ty.span().resolved_at(Span::call_site());
        let binding = format_ident!("__field{index}", span = span);
        bindings.push(quote!(#member: ref #binding));
        calls.push(quote_spanned!(span=> #meter.add(#binding);));
    }
    // Braces also match tuple and unit variants, so one form of pattern serves all three.
    Ok(quote!(#path { #(#bindings,)* .. } => { #(#calls)* }))
}

fn footprint_attributes(attributes: &[Attribute]) -> impl Iterator<Item = &Attribute> {
    attributes.iter().filter(|attribute| attribute.path().is_ident("footprint"))
}

/// Fails if a type or a variant has a `footprint` attribute, which would have no effect there.
fn reject_misplaced_attribute(attributes: &[Attribute]) -> Result<()> {
    match footprint_attributes(attributes).next() {
        Some(attribute) => {
            Err(Error::new_spanned(attribute, "`#[footprint(scaffolding)]` goes on a field"))
        }
        None => Ok(()),
    }
}

/// Whether a field is marked `#[footprint(scaffolding)]`. Fails on any other `footprint` attribute.
fn is_scaffolding(attributes: &[Attribute]) -> Result<bool> {
    let mut is_marked = false;
    for attribute in footprint_attributes(attributes) {
        match attribute.parse_args::<Ident>() {
            Ok(word) if word == "scaffolding" => is_marked = true,
            _ => return Err(Error::new_spanned(attribute, "expected `#[footprint(scaffolding)]`")),
        }
    }
    Ok(is_marked)
}

/// Whether `ty` is a function pointer, or a type parameter that is declared as an iterator or a
/// closure. No impl of `Footprint` can cover all such types, so they are left out, as scaffolding
/// is.
fn is_unmeasurable(ty: &Type, input: &DeriveInput) -> bool {
    let Type::Path(path) = ty else { return matches!(ty, Type::FnPtr(_)) };
    let Some(name) = path.path.get_ident() else { return false };

    // A parameter's bounds can be written where it is declared, in the `where` clause, or both.
    let inline_bounds = (input.generics.type_params())
        .filter(|parameter| parameter.ident == *name)
        .flat_map(|parameter| &parameter.bounds);
    let predicates = input.generics.where_clause.iter().flat_map(|clause| &clause.predicates);
    let where_bounds = predicates.filter_map(|predicate| match predicate {
        WherePredicate::Type(predicate) => match &predicate.bounded_ty {
            Type::Path(bounded) if bounded.path.is_ident(name) => Some(&predicate.bounds),
            _ => None,
        },
        _ => None,
    });
    inline_bounds.chain(where_bounds.flatten()).any(|bound| match bound {
        TypeParamBound::Trait(bound) => is_named_one_of(&bound.path, &ITERATOR_AND_CLOSURE_TRAITS),
        _ => false,
    })
}

/// Whether the last segment of `path` is one of `names`, so that `std::rc::Weak` matches `Weak`.
fn is_named_one_of(path: &syn::Path, names: &[&str]) -> bool {
    path.segments.last().is_some_and(|last| names.iter().any(|name| last.ident == name))
}

/// Adds the type parameters that `ty` owns, and the associated types of parameters, to
/// `needs_bound`. For `Vec<(T, U::Item)>` those are `T` and `U::Item`.
///
/// Bounding `ty` itself would be simpler, but on a recursive type the compiler would then need the
/// impl in order to prove the impl's own bound.
fn collect_owned_parameters<'a>(
    ty: &'a Type,
    input: &DeriveInput,
    needs_bound: &mut Vec<&'a Type>,
) {
    match ty {
        Type::Array(array) => collect_owned_parameters(&array.elem, input, needs_bound),
        Type::Slice(slice) => collect_owned_parameters(&slice.elem, input, needs_bound),
        Type::Group(group) => collect_owned_parameters(&group.elem, input, needs_bound),
        Type::Paren(paren) => collect_owned_parameters(&paren.elem, input, needs_bound),
        Type::Tuple(tuple) => {
            tuple.elems.iter().for_each(|ty| collect_owned_parameters(ty, input, needs_bound));
        }
        Type::Path(path) if !is_named_one_of(&path.path, &NON_OWNING_TYPES) => {
            let first = &path.path.segments[0].ident;
            // The type that is being derived needs only the bounds that its other fields give it.
            if *first == input.ident {
                return;
            }
            // This matches `T`, `T::Item` and `<T as Trait>::Item`.
            let is_parameter =
                input.generics.type_params().any(|parameter| parameter.ident == *first);
            if is_parameter || path.qself.is_some() {
                return needs_bound.push(ty);
            }
            // Any other generic type is taken to own its type arguments.
            for segment in &path.path.segments {
                let PathArguments::AngleBracketed(list) = &segment.arguments else { continue };
                for argument in &list.args {
                    match argument {
                        GenericArgument::Type(ty) if !is_unmeasurable(ty, input) => {
                            collect_owned_parameters(ty, input, needs_bound);
                        }
                        _ => {}
                    }
                }
            }
        }
        // References and pointers do not own what they point to.
        _ => {}
    }
}

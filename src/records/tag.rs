//! Stable names for record types.
//!
//! A dataset stores the tag of its record type, and compares it when an untyped handle is converted
//! or a stream is imported. The tags given here to the standard types are written into exported
//! streams, so they must never change.

/// A record type's name, which is stored with its data and checked when that is read or imported.
///
/// The caller declares it, since `TypeId` and `type_name` change between compilers. Change it
/// whenever the type's layout or meaning changes.
///
/// ```
/// struct Point { x: f32, y: f32 }
///
/// impl forebay::Tag for Point {
///     fn tag() -> String {
///         "myapp.Point.v1".into()
///     }
/// }
/// ```
pub trait Tag: 'static {
    /// The type's name. It must be the same in every process and every build.
    fn tag() -> String;
}

macro_rules! tag_by_name {
    ($($type:ty)*) => {$(
        impl Tag for $type {
            fn tag() -> String {
                stringify!($type).into()
            }
        }
    )*};
}

tag_by_name!(u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize f32 f64 bool char String);

macro_rules! tag_tuples {
    ($(($($type:ident)*))*) => {$(
        impl<$($type: Tag),*> Tag for ($($type,)*) {
            fn tag() -> String {
                format!("({})", <[String]>::join(&[$($type::tag()),*], ", "))
            }
        }
    )*};
}

tag_tuples!(() (A) (A B) (A B C) (A B C D) (A B C D E) (A B C D E F));

impl<T: Tag, const N: usize> Tag for [T; N] {
    fn tag() -> String {
        format!("[{}; {N}]", T::tag())
    }
}

impl<T: Tag> Tag for Vec<T> {
    fn tag() -> String {
        format!("Vec<{}>", T::tag())
    }
}

impl<T: Tag> Tag for Option<T> {
    fn tag() -> String {
        format!("Option<{}>", T::tag())
    }
}

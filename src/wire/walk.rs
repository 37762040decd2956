//! Walks a value through its `Serialize`, and shows an [`Observer`] what a format would be given.
//!
//! Several checks need to see the structure of a user's value: which fields it writes, of what
//! kinds, and which it skips. The only way to see that is to implement serde's `Serializer`, which
//! has some thirty methods. This file does so once, and reduces them to the four of [`Observer`].
//!
//! For each value, the observer is told:
//!
//! 1. the variant, if the value is an enum;
//! 2. the [`Node`], which says what kind of value it is;
//! 3. each [`Part`] inside it, in order.
//!
//! The walk does not descend by itself. An observer that wants to look into a part calls [`walk`]
//! on it, with a new observer. Nothing is allocated unless the walk ends in an [`Objection`].

use serde::ser::{self, Serialize, Serializer};
use std::fmt::{self, Display};

/// One value in serde's data model, without the values inside it. Numbers are widened, and a
/// newtype appears as the value that it wraps.
#[derive(Clone, Copy)]
pub(crate) enum Node<'a> {
    Unit,
    Bool(bool),
    Signed(i128),
    Unsigned(u128),
    Float(f64),
    Char(char),
    Text(&'a str),
    /// Text that the value offers through `Display`. It is passed on unformatted, so that an
    /// observer that does not need the characters allocates nothing.
    Formatted(&'a dyn Display),
    Bytes(&'a [u8]),
    Option {
        is_some: bool,
    },
    /// A sequence, with the number of its elements if it tells that in advance.
    Sequence {
        len: Option<usize>,
    },
    /// A map, with the number of its entries if it tells that in advance.
    Map {
        len: Option<usize>,
    },
    /// A struct or a tuple, with the number of fields that it writes.
    Record {
        fields: usize,
    },
}

/// Where a value is within the [`Node`] around it.
#[derive(Clone, Copy)]
pub(crate) enum Part {
    /// What a `Some` holds.
    Content,
    /// An element of a sequence.
    Element,
    /// A key of a map. Its value is the next part.
    MapKey,
    MapValue,
    /// A field of a struct, or of a tuple if it has no name. The position counts only the fields
    /// that are written.
    Field {
        position: usize,
        name: Option<&'static str>,
    },
}

/// Why a walk ended early: an observer refused the value, or the value's `Serialize` failed.
#[derive(Debug)]
pub(crate) struct Objection(Box<str>);

/// Is shown one value by [`walk`]. Any method can end the walk by returning an [`Objection`].
pub(crate) trait Observer: Sized {
    /// What the format that this observer stands for answers to `Serializer::is_human_readable`.
    /// Some types, such as IP addresses, write themselves differently depending on it.
    const IS_HUMAN_READABLE: bool;

    /// Called first if the value is a variant of an enum. Returns the observer for its content.
    fn variant(self, index: u32, name: &'static str) -> Result<Self, Objection>;

    /// Called with the value itself, before any of its parts.
    fn node(&mut self, node: Node<'_>) -> Result<(), Objection>;

    /// Called with each of the value's parts, which the observer may [`walk`] in turn.
    fn part<T: Serialize + ?Sized>(&mut self, part: Part, value: &T) -> Result<(), Objection>;

    /// Called for each field of a struct that this value leaves out, as `skip_serializing_if` does.
    fn skipped_field(&mut self, name: &'static str) -> Result<(), Objection>;
}

/// Shows `value` to `observer`.
#[inline]
pub(crate) fn walk<T: Serialize + ?Sized>(
    value: &T,
    observer: impl Observer,
) -> Result<(), Objection> {
    value.serialize(ObservingSerializer { observer, next_field: 0 })
}

impl Objection {
    #[cold]
    pub fn new(reason: impl Display) -> Self {
        Self(reason.to_string().into())
    }
}

impl Display for Objection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Objection {}

impl ser::Error for Objection {
    fn custom<T: Display>(reason: T) -> Self {
        Self::new(reason)
    }
}

/// The `Serializer` that forwards one value to an observer. It is also its own serializer for the
/// parts of a sequence, map, tuple or struct.
struct ObservingSerializer<O> {
    observer: O,
    /// The position of the next field, if the value is a struct or a tuple.
    next_field: usize,
}

impl<O: Observer> ObservingSerializer<O> {
    /// Announces a value whose parts will follow.
    #[inline]
    fn begin(mut self, node: Node<'_>) -> Result<Self, Objection> {
        self.observer.node(node)?;
        Ok(self)
    }

    #[inline]
    fn enter_variant(self, index: u32, name: &'static str) -> Result<Self, Objection> {
        Ok(Self { observer: self.observer.variant(index, name)?, next_field: 0 })
    }

    #[inline]
    fn field<T: Serialize + ?Sized>(
        &mut self,
        name: Option<&'static str>,
        value: &T,
    ) -> Result<(), Objection> {
        let position = self.next_field;
        self.next_field += 1;
        self.observer.part(Part::Field { position, name }, value)
    }
}

/// Implements the methods of `Serializer` for values that have no parts.
macro_rules! leaves {
    ($($method:ident($type:ty) => $node:ident,)*) => {$(
        #[inline]
        fn $method(mut self, value: $type) -> Result<(), Objection> {
            self.observer.node(Node::$node(value.into()))
        }
    )*};
}

impl<O: Observer> Serializer for ObservingSerializer<O> {
    type Ok = ();
    type Error = Objection;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    leaves! {
        serialize_bool(bool) => Bool,
        serialize_i8(i8) => Signed,
        serialize_i16(i16) => Signed,
        serialize_i32(i32) => Signed,
        serialize_i64(i64) => Signed,
        serialize_i128(i128) => Signed,
        serialize_u8(u8) => Unsigned,
        serialize_u16(u16) => Unsigned,
        serialize_u32(u32) => Unsigned,
        serialize_u64(u64) => Unsigned,
        serialize_u128(u128) => Unsigned,
        serialize_f32(f32) => Float,
        serialize_f64(f64) => Float,
        serialize_char(char) => Char,
        serialize_str(&str) => Text,
        serialize_bytes(&[u8]) => Bytes,
    }

    fn is_human_readable(&self) -> bool {
        O::IS_HUMAN_READABLE
    }

    #[inline]
    fn collect_str<T: Display + ?Sized>(mut self, value: &T) -> Result<(), Objection> {
        self.observer.node(Node::Formatted(&value))
    }

    #[inline]
    fn serialize_none(mut self) -> Result<(), Objection> {
        self.observer.node(Node::Option { is_some: false })
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(mut self, value: &T) -> Result<(), Objection> {
        self.observer.node(Node::Option { is_some: true })?;
        self.observer.part(Part::Content, value)
    }

    #[inline]
    fn serialize_unit(mut self) -> Result<(), Objection> {
        self.observer.node(Node::Unit)
    }

    #[inline]
    fn serialize_unit_struct(self, _: &'static str) -> Result<(), Objection> {
        self.serialize_unit()
    }

    #[inline]
    fn serialize_unit_variant(
        self,
        _: &'static str,
        index: u32,
        name: &'static str,
    ) -> Result<(), Objection> {
        self.enter_variant(index, name)?.serialize_unit()
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        value: &T,
    ) -> Result<(), Objection> {
        value.serialize(self)
    }

    #[inline]
    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        index: u32,
        name: &'static str,
        value: &T,
    ) -> Result<(), Objection> {
        value.serialize(self.enter_variant(index, name)?)
    }

    #[inline]
    fn serialize_seq(self, len: Option<usize>) -> Result<Self, Objection> {
        self.begin(Node::Sequence { len })
    }

    #[inline]
    fn serialize_map(self, len: Option<usize>) -> Result<Self, Objection> {
        self.begin(Node::Map { len })
    }

    #[inline]
    fn serialize_tuple(self, fields: usize) -> Result<Self, Objection> {
        self.begin(Node::Record { fields })
    }

    #[inline]
    fn serialize_tuple_struct(self, _: &'static str, fields: usize) -> Result<Self, Objection> {
        self.begin(Node::Record { fields })
    }

    #[inline]
    fn serialize_struct(self, _: &'static str, fields: usize) -> Result<Self, Objection> {
        self.begin(Node::Record { fields })
    }

    #[inline]
    fn serialize_tuple_variant(
        self,
        _: &'static str,
        index: u32,
        name: &'static str,
        fields: usize,
    ) -> Result<Self, Objection> {
        self.enter_variant(index, name)?.begin(Node::Record { fields })
    }

    #[inline]
    fn serialize_struct_variant(
        self,
        _: &'static str,
        index: u32,
        name: &'static str,
        fields: usize,
    ) -> Result<Self, Objection> {
        self.enter_variant(index, name)?.begin(Node::Record { fields })
    }
}

impl<O: Observer> ser::SerializeSeq for ObservingSerializer<O> {
    type Ok = ();
    type Error = Objection;

    #[inline]
    fn serialize_element<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Objection> {
        self.observer.part(Part::Element, value)
    }

    #[inline]
    fn end(self) -> Result<(), Objection> {
        Ok(())
    }
}

impl<O: Observer> ser::SerializeMap for ObservingSerializer<O> {
    type Ok = ();
    type Error = Objection;

    #[inline]
    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Objection> {
        self.observer.part(Part::MapKey, key)
    }

    #[inline]
    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Objection> {
        self.observer.part(Part::MapValue, value)
    }

    #[inline]
    fn end(self) -> Result<(), Objection> {
        Ok(())
    }
}

/// Implements serde's traits for values whose fields have no names.
macro_rules! tuples {
    ($($trait:ident::$method:ident),*) => {$(
        impl<O: Observer> ser::$trait for ObservingSerializer<O> {
            type Ok = ();
            type Error = Objection;

            #[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Objection> {
                self.field(None, value)
            }

            #[inline]
            fn end(self) -> Result<(), Objection> {
                Ok(())
            }
        }
    )*};
}

tuples!(
    SerializeTuple::serialize_element,
    SerializeTupleStruct::serialize_field,
    SerializeTupleVariant::serialize_field
);

/// Implements serde's traits for values whose fields have names.
macro_rules! structs {
    ($($trait:ident),*) => {$(
        impl<O: Observer> ser::$trait for ObservingSerializer<O> {
            type Ok = ();
            type Error = Objection;

            #[inline]
            fn serialize_field<T: Serialize + ?Sized>(
                &mut self,
                name: &'static str,
                value: &T,
            ) -> Result<(), Objection> {
                self.field(Some(name), value)
            }

            #[inline]
            fn skip_field(&mut self, name: &'static str) -> Result<(), Objection> {
                self.observer.skipped_field(name)
            }

            #[inline]
            fn end(self) -> Result<(), Objection> {
                Ok(())
            }
        }
    )*};
}

structs!(SerializeStruct, SerializeStructVariant);

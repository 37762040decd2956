//! A hash of all that a value serialises, by which two values are compared without `PartialEq`.
//!
//! Their encoded bytes would not do, since two equal `HashMap`s or `HashSet`s give their entries in
//! different orders. So a fingerprint is a sum of the hashes of a value's parts, in which only
//! fields count their position. The bytes of a string do not either, since an adapter may write
//! such a collection as one string.

use crate::wire::{Node, Objection, Observer, Part, walk};
use serde::Serialize;
use twox_hash::XxHash3_64;

/// The fingerprint of `value`. Fails for a value that leaves a field out, since bincode would take
/// the next field for it.
pub(super) fn fingerprint<T: Serialize + ?Sized>(value: &T) -> Result<u64, Objection> {
    let mut sum = 0;
    walk(value, Fingerprinter { sum: &mut sum, latest_key: 0 })?;
    Ok(sum)
}

/// A hash of what a node itself holds, which leaves out its parts.
#[inline]
pub(super) fn content_hash(node: Node<'_>) -> u64 {
    let of_integer = |bits: u128| mix((bits >> 64) as u64, bits as u64);
    match node {
        Node::Unit => 0,
        Node::Bool(value) | Node::Option { is_some: value } => value.into(),
        Node::Signed(value) => of_integer(value as u128),
        Node::Unsigned(value) => of_integer(value),
        Node::Float(value) => value.to_bits(),
        Node::Char(value) => value.into(),
        Node::Text(text) => XxHash3_64::oneshot(text.as_bytes()),
        Node::Formatted(value) => XxHash3_64::oneshot(value.to_string().as_bytes()),
        Node::Bytes(bytes) => XxHash3_64::oneshot(bytes),
        Node::Sequence { len } | Node::Map { len } => len.map_or(u64::MAX, |len| len as u64),
        Node::Record { fields } => fields as u64,
    }
}

/// Hashes a pair, with the constants and the finaliser of SplitMix64.
#[inline]
fn mix(first: u64, second: u64) -> u64 {
    let mut bits = first.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(second);
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

/// Adds one node of a value, and the fingerprints of its parts, to `sum`.
struct Fingerprinter<'a> {
    sum: &'a mut u64,
    /// The fingerprint of the map key whose value comes next.
    latest_key: u64,
}

impl Observer for Fingerprinter<'_> {
    const IS_HUMAN_READABLE: bool = false;

    fn variant(self, index: u32, _: &'static str) -> Result<Self, Objection> {
        *self.sum = mix(*self.sum, index.into());
        Ok(self)
    }

    fn node(&mut self, node: Node<'_>) -> Result<(), Objection> {
        let in_any_order = |bytes: &[u8]| {
            bytes.iter().fold(0_u64, |sum, &byte| sum.wrapping_add(mix(0, byte.into())))
        };
        let hash = match node {
            Node::Text(text) => in_any_order(text.as_bytes()),
            Node::Formatted(value) => in_any_order(value.to_string().as_bytes()),
            Node::Bytes(bytes) => in_any_order(bytes),
            other => content_hash(other),
        };
        *self.sum = mix(*self.sum, hash);
        Ok(())
    }

    fn part<T: Serialize + ?Sized>(&mut self, part: Part, value: &T) -> Result<(), Objection> {
        let hash = fingerprint(value)?;
        // The salt ties a field to its position and a map's value to its key. Elements all get the
        // same one, so that their order does not count.
        let salt = match part {
            Part::MapKey => {
                self.latest_key = hash;
                return Ok(());
            }
            Part::MapValue => self.latest_key,
            Part::Field { position, .. } => position as u64,
            Part::Content | Part::Element => 0,
        };
        *self.sum = self.sum.wrapping_add(mix(salt, hash));
        Ok(())
    }

    fn skipped_field(&mut self, name: &'static str) -> Result<(), Objection> {
        Err(Objection::new(format_args!(
            "it leaves out the field {name:?}, as `skip_serializing_if` does, and bincode has no \
             way to say so"
        )))
    }
}

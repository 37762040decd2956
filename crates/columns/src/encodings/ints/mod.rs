//! Lists of `i64`s, called *ints* in the layouts, and their encodings.
//!
//! A list starts with the id of an [`Encoding`]. Most encodings turn the list into simpler lists,
//! which are ints again, so an encoded list is a tree. [`encode`] searches for the cheapest tree.
//! [`open`] parses one into an [`IntList`], with an [`IntReader`] for each node.
//!
//! | Encoding | Suits | Inner lists |
//! |---|---|---|
//! | [`constant`] | One value | |
//! | [`bit_packed`] | Numbers in a narrow range | |
//! | [`divisor`] | Multiples of a step | The quotients |
//! | [`dictionary`] | Few distinct values | The entries, the codes |
//! | [`alp`] | Floats that began as decimals | Patches, the digits |
//! | [`split_bits`] | Other floats | The high bits, the low bits |
//! | [`exceptions`] | Numbers with outliers | Patches, the usual values |
//! | [`delta`] | Sorted numbers | Each block's first value, the steps |
//! | [`runs`] | Repeats, or many nulls | The values that remain |
//! | [`difference`] | A column that is near another | The distances |
//! | [`lookup`] | A column that another decides | A table, patches |
//! | [`parts`] | Very long lists | The parts |
//!
//! A divisor, a dictionary and ALP map each row's value by itself, so their last inner list has the
//! same rows. That list is the next *layer*. A filter can work on a layer without decoding the ones
//! outside it, and a column can be stored against a layer of another. A layer comes last in its
//! parent's bytes, so it can be replaced without touching the rest.
//!
//! Each encoding's module has an `encode` and an `open`. One that competes in the [`search`] also
//! has a `candidate`, which estimates its cost.

mod alp;
pub mod bit_packed;
mod constant;
mod delta;
pub mod dictionary;
pub mod difference;
mod divisor;
pub mod encoded;
mod exceptions;
mod excerpt;
mod interval;
mod lanes;
mod list;
pub mod lookup;
pub mod parts;
mod patches;
mod reader;
mod runs;
pub mod sample;
mod search;
mod split_bits;
mod unpack;

use std::sync::Arc;

use bytes::Bytes;

pub use self::alp::FloatWidth;
pub use self::encoded::EncodedInts;
pub use self::excerpt::predict_cost;
pub use self::interval::Interval;
pub use self::lanes::Lane;
pub use self::list::IntList;
pub use self::reader::IntReader;
use self::reader::{decode_and_compare, decode_and_pick};
pub use self::runs::encode_valid_rows;
pub use self::search::{SearchOptions, encode, scratch_bound};
use super::Encoding;
use super::mask::RowMask;
use crate::error::Result;
use crate::wire::{Cursor, corrupt};

/// An upper bound on the heap of any one reader, apart from the tables that it counts itself.
const READER_BYTES: usize = 256;

/// What a list may refer to outside its own bytes.
///
/// A layer passes this on to the next. Most other inner lists get an empty context.
#[derive(Clone, Copy, Default)]
pub struct ReadContext<'a> {
    /// The rows whose values were kept, which a sparse list needs. This must be the mask that the
    /// encoder had as [`SearchOptions::valid`].
    pub valid: Option<&'a Arc<RowMask>>,
    /// The column's shared table: dictionary entries or OnPair tokens.
    pub table: Option<&'a Bytes>,
    /// The values of the column that this one is stored against, for a difference or a lookup.
    pub base: Option<&'a IntList>,
}

impl ReadContext<'_> {
    /// Reads the number of one of the base column's layers, and returns that layer.
    fn base_layer(self, cursor: &mut Cursor) -> Result<IntList> {
        let depth = cursor.byte()?.into();
        let layer = self.base.and_then(|base| base.layers().nth(depth));
        layer.cloned().ok_or_else(|| corrupt("the column that it is stored against is missing"))
    }
}

/// Opens the list of `len` values at `cursor`, and moves past it.
///
/// This parses the headers, and decodes masks and tables such as a dictionary's entries. It fails
/// if the bytes end early, break a rule of the format, or refer to something that `context` lacks.
pub(crate) fn open(len: usize, context: ReadContext, cursor: &mut Cursor) -> Result<IntList> {
    let offset = cursor.position();
    let encoding = Encoding::read(cursor)?;
    cursor.count_heap(READER_BYTES)?;
    let open = match encoding {
        Encoding::Constant => constant::open,
        Encoding::BitPacked => bit_packed::open,
        Encoding::Dictionary => dictionary::open,
        Encoding::Alp => alp::open,
        Encoding::Exceptions => exceptions::open,
        Encoding::Delta => delta::open,
        Encoding::Runs => runs::open,
        Encoding::Sparse => runs::open_sparse,
        Encoding::Divisor => divisor::open,
        Encoding::SplitBits => split_bits::open,
        Encoding::Difference => difference::open,
        Encoding::Lookup => lookup::open,
        Encoding::Parts => parts::open,
        _ => return Err(corrupt("its encoding is not one for numbers")),
    };
    Ok(IntList {
        encoding,
        offset,
        reader: cursor.read_nested(|cursor| open(len, context, cursor))?,
    })
}

/// Opens a list that refers to nothing outside its own bytes.
pub(crate) fn open_standalone(len: usize, cursor: &mut Cursor) -> Result<IntList> {
    open(len, ReadContext::default(), cursor)
}

/// Opens a standalone list and decodes all of it, for a reader to keep. Counts that heap.
fn read_to_vec(len: usize, cursor: &mut Cursor) -> Result<Vec<i64>> {
    cursor.count_heap(len.saturating_mul(size_of::<i64>()))?;
    Ok(open_standalone(len, cursor)?.to_vec(len))
}

/// What each encoding's `open` returns.
type OpenResult = Result<Arc<dyn IntReader>>;

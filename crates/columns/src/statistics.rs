//! The null count, minimum and maximum of one column of one segment.
//!
//! A scan compares its filter with these, and skips a segment in which no row can pass. They are
//! kept apart from the encoded column, so that asking needs no read from disk.
//!
//! They are stored as one *field* for the nulls and, if some value has an order, one for each
//! bound. A field is a byte with its length, plus 128 if it is only the start of a longer string,
//! and then that many bytes. An integer is little-endian and as short as it can be: its last byte
//! extends its sign, and zero has no bytes.

use arrow_array::{Array, cast::AsArray};
use arrow_buffer::{BooleanBufferBuilder, NullBuffer, i256};
use arrow_schema::DataType;

use super::kernels::with_simd;
use super::ordered::{
    FloatKeys, Key, KeyRange, StringArrayRows, StringHead, VisitKeys, VisitStrings, entries,
    for_each_entry, is_string, value_type, visit_keys, visit_strings,
};
use super::strings::slot_of;

/// The most bytes that a bound keeps of a string.
const MAX_PREFIX_BYTES: usize = 24;
/// The bit of a field's first byte that says that it holds only the start of a string.
const CUT_FLAG: u8 = 0x80;

/// What is known of one column of one segment without reading it: its null count and its bounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Statistics<'a> {
    /// The number of rows that are logically null. That includes a row whose dictionary entry is
    /// null.
    pub nulls: usize,
    /// The least and the greatest value. `None` if every row is null, or the type has no order.
    pub bounds: Option<Bounds<'a>>,
}

/// The least and the greatest value that is not null. Floats are in the total order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bounds<'a> {
    /// The [keys](crate#keys) of the least and the greatest boolean or fixed-width value.
    Keys(i256, i256),
    /// The starts of the least and the greatest text or binary value.
    Strings(StringPrefix<'a>, StringPrefix<'a>),
}

/// The start of a string, as a bound keeps it. If two prefixes differ, their strings are in the
/// same order as they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StringPrefix<'a> {
    /// The string's first bytes, of which [`Statistics::of`] keeps up to 24.
    pub bytes: &'a [u8],
    /// Whether the string has more bytes than these.
    pub cut: bool,
}

impl<'a> StringPrefix<'a> {
    fn of(string: &'a [u8]) -> Self {
        Self {
            bytes: &string[..string.len().min(MAX_PREFIX_BYTES)],
            cut: string.len() > MAX_PREFIX_BYTES,
        }
    }
}

impl<'a> Statistics<'a> {
    /// The most bytes that [`write`](Self::write) appends.
    pub const MAX_BYTES: usize = 3 + size_of::<usize>() + 2 * size_of::<i256>();

    /// Computes the statistics of an array. It takes one pass, and no more heap than a few bits for
    /// each row.
    pub fn of(array: &'a dyn Array) -> Self {
        let nulls = array.logical_nulls().filter(|nulls| nulls.null_count() > 0);
        Self {
            nulls: nulls.as_ref().map_or(0, NullBuffer::null_count),
            bounds: bounds(array, nulls.as_ref()),
        }
    }

    /// Whether the lower bound is a NaN with its sign bit set. SQL's order has those last, so
    /// its minimum is then [`least_above_negative_nans`].
    pub fn has_negative_nan(&self, data_type: &DataType) -> bool {
        match (self.bounds, FloatKeys::of(data_type)) {
            (Some(Bounds::Keys(min, _)), Some(floats)) => floats.is_negative_nan(min),
            _ => false,
        }
    }

    /// Appends the statistics in their stored form.
    pub fn write(&self, out: &mut Vec<u8>) {
        write_integer(out, (self.nulls as u64).widen());
        match self.bounds {
            None => {}
            Some(Bounds::Keys(min, max)) => {
                [min, max].into_iter().for_each(|key| write_integer(out, key))
            }
            Some(Bounds::Strings(min, max)) => {
                [min, max].into_iter().for_each(|it| write_field(out, it))
            }
        }
    }

    /// Reads what [`write`](Self::write) appended for a column of this type.
    ///
    /// `None` if the bytes have another shape, or their bounds are out of order or beyond the
    /// type's range. It cannot tell whether they are true of the column.
    pub fn read(data_type: &DataType, mut bytes: &'a [u8]) -> Option<Self> {
        let nulls = read_integer(&mut bytes)?.to_i128()?.try_into().ok()?;
        if bytes.is_empty() {
            return Some(Self { nulls, bounds: None });
        }
        let data_type = value_type(data_type);
        let (bounds, in_order) = if is_string(data_type) {
            let (min, max) = (read_field(&mut bytes)?, read_field(&mut bytes)?);
            (Bounds::Strings(min, max), min <= max)
        } else {
            let keys = KeyRange::of(data_type)?;
            let (min, max) = (read_integer(&mut bytes)?, read_integer(&mut bytes)?);
            (Bounds::Keys(min, max), [keys.min, min, max, keys.max].is_sorted())
        };
        (in_order && bytes.is_empty()).then_some(Self { nulls, bounds: Some(bounds) })
    }
}

fn write_field(out: &mut Vec<u8>, field: StringPrefix) {
    out.push(field.bytes.len() as u8 | if field.cut { CUT_FLAG } else { 0 });
    out.extend_from_slice(field.bytes);
}

/// Reads one field, and moves `bytes` past it.
fn read_field<'a>(bytes: &mut &'a [u8]) -> Option<StringPrefix<'a>> {
    let header = *bytes.split_off_first()?;
    Some(StringPrefix {
        bytes: bytes.split_off(..usize::from(header & !CUT_FLAG))?,
        cut: header & CUT_FLAG != 0,
    })
}

/// The byte that extends the sign of a little-endian integer: 255 if it is negative, and otherwise
/// 0.
fn sign(bytes: &[u8]) -> u8 {
    bytes.last().map_or(0, |&last| (last as i8 >> 7) as u8)
}

fn write_integer(out: &mut Vec<u8>, integer: i256) {
    let all = integer.to_le_bytes();
    let mut bytes = &all[..];
    // Drop the high bytes that only repeat the sign.
    while let [rest @ .., last] = bytes
        && *last == sign(rest)
    {
        bytes = rest;
    }
    write_field(out, StringPrefix { bytes, cut: false });
}

fn read_integer(bytes: &mut &[u8]) -> Option<i256> {
    let field = read_field(bytes).filter(|field| !field.cut)?.bytes;
    let mut all = [sign(field); 32];
    all.get_mut(..field.len())?.copy_from_slice(field);
    Some(i256::from_le_bytes(all))
}

/// The bounds of the rows that are valid in `nulls`, which stands in for the array's own nulls.
fn bounds<'a>(array: &'a dyn Array, nulls: Option<&NullBuffer>) -> Option<Bounds<'a>> {
    let first = match nulls {
        Some(nulls) => nulls.valid_indices().next()?,
        None => (!array.is_empty()).then_some(0)?,
    };
    if let Some(entries) = entries(array) {
        // An entry that no row uses must not widen the bounds, so it is treated as null.
        return bounds(entries, Some(&used_entries(array, entries.len(), nulls)));
    }
    if let Some(flags) = array.as_boolean_opt().map(|array| array.values()) {
        let (set, valid) = match nulls {
            Some(nulls) => {
                ((flags & nulls.inner()).count_set_bits(), nulls.len() - nulls.null_count())
            }
            None => (flags.count_set_bits(), flags.len()),
        };
        // The minimum is true only if all the rows are, and the maximum if any is.
        return Some(Bounds::Keys(u8::from(set == valid).widen(), u8::from(set > 0).widen()));
    }
    let search = BoundsSearch { first, nulls };
    visit_keys(array, search).or_else(|| visit_strings(array, search))
}

/// Marks as valid those of a dictionary's or a run array's `count` entries that a valid row uses.
fn used_entries(array: &dyn Array, count: usize, nulls: Option<&NullBuffer>) -> NullBuffer {
    let mut used = BooleanBufferBuilder::new(count);
    used.append_n(count, false);
    for_each_entry(array, |row, entry| {
        if nulls.is_none_or(|nulls| nulls.is_valid(row)) {
            used.set_bit(entry, true);
        }
    });
    NullBuffer::new(used.finish())
}

/// The key of the least float in a column that is neither null nor a negative NaN. That is its
/// minimum in SQL's order. `None` if it has no such value, or is not a column of floats.
pub fn least_above_negative_nans(array: &dyn Array) -> Option<i64> {
    let floor = FloatKeys::of(array.data_type())?.negative_infinity;
    let mut values = array;
    let mut nulls = array.logical_nulls();
    while let Some(entries) = entries(values) {
        nulls = Some(used_entries(values, entries.len(), nulls.as_ref()));
        values = entries;
    }
    let least = visit_keys(values, LeastFrom { floor, nulls: nulls.as_ref() })??;
    Some(i64::narrow(least))
}

/// A search for the least valid key that is at least `floor`.
struct LeastFrom<'n> {
    floor: i256,
    nulls: Option<&'n NullBuffer>,
}

impl VisitKeys for LeastFrom<'_> {
    type Output = Option<i256>;

    fn visit<V: Copy, K: Key>(self, values: &[V], key: impl Fn(V) -> K + Copy) -> Self::Output {
        let floor = K::narrow(self.floor);
        let is_valid = |row: &usize| self.nulls.is_none_or(|nulls| nulls.is_valid(*row));
        let keys = (0..values.len()).filter(is_valid).map(|row| key(values[row]));
        keys.filter(|&key| key >= floor).min().map(Key::widen)
    }
}

/// A search for the bounds of an array.
#[derive(Clone, Copy)]
struct BoundsSearch<'n> {
    /// The first valid row, whose value both bounds start from.
    first: usize,
    nulls: Option<&'n NullBuffer>,
}

impl VisitKeys for BoundsSearch<'_> {
    type Output = Bounds<'static>;

    fn visit<V: Copy, K: Key>(self, values: &[V], key: impl Fn(V) -> K + Copy) -> Self::Output {
        let widen = |(min, max): (K, K), &value: &V| (min.min(key(value)), max.max(key(value)));
        let widened = |bounds, values: &[V]| {
            with_simd(
                #[inline(always)]
                || values.iter().fold(bounds, widen),
            )
        };
        let mut bounds = (key(values[self.first]), key(values[self.first]));
        let Some(nulls) = self.nulls else {
            let (min, max) = widened(bounds, values);
            return Bounds::Keys(min.widen(), max.widen());
        };
        for (values, mut valid) in values.chunks(64).zip(nulls.inner().bit_chunks().iter_padded()) {
            // Try 64 rows at once, nulls included, since that vectorises. Only if the bounds moved
            // and some row was null must the valid rows be taken one by one.
            let wider = widened(bounds, values);
            if valid == u64::MAX || wider == bounds {
                bounds = wider;
                continue;
            }
            while valid != 0 {
                bounds = widen(bounds, &values[valid.trailing_zeros() as usize]);
                valid &= valid - 1;
            }
        }
        Bounds::Keys(bounds.0.widen(), bounds.1.widen())
    }
}

impl<'a> VisitStrings<'a> for BoundsSearch<'_> {
    type Output = Bounds<'a>;

    fn visit(self, strings: &'a impl StringArrayRows) -> Bounds<'a> {
        let start = strings.string(self.first);
        // Each bound is kept with its head, which settles most comparisons.
        let mut min = (StringHead::of(start), start);
        let mut max = min;
        let views = strings.all_views();
        let mut seen = [u128::MAX; 64];
        for row in 0..strings.len() {
            if self.nulls.is_some_and(|nulls| nulls.is_null(row)) {
                continue;
            }
            if let Some(view) = views.map(|views| views[row]) {
                // A view that was seen lately, or whose inline prefix is strictly within the
                // bounds, cannot move them. Neither check follows the view to its string.
                let slot = &mut seen[slot_of(view)];
                let prefix = ((view >> 32) as u32).swap_bytes();
                if (*slot == view) | ((min.0.prefix() < prefix) & (prefix < max.0.prefix())) {
                    continue;
                }
                *slot = view;
            }
            let head = strings.head(row);
            // `|` and `&` make this a single branch, which is seldom taken once the bounds settle.
            if (head < min.0)
                | (head > max.0)
                | (head.is_long() & ((head == min.0) | (head == max.0)))
            {
                let value = (head, strings.string(row));
                min = min.min(value);
                max = max.max(value);
            }
        }
        Bounds::Strings(StringPrefix::of(min.1), StringPrefix::of(max.1))
    }
}

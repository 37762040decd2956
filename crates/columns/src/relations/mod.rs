//! Stores a column against another of the same segment, its *base*, when that makes it smaller.
//!
//! There are two such relations. A *difference* stores how far each value is from the base's, as
//! for a delivery date and a shipping date. A *lookup* stores the usual value for each of the
//! base's values, and the rows that differ, as for a city and a postcode.
//!
//! 1. Each column is first encoded alone.
//! 2. A [`survey`] of sampled rows proposes pairs, with the largest estimated saving first.
//! 3. Each proposal is encoded in full, and kept only if it is clearly smaller.
//!
//! A survey costs about as much as encoding a few columns. So it runs only for some segments, and
//! those between try just the pairs that the last segment kept. A base never has a base, so a scan
//! reads at most two columns for one.
//!
//! A column's integers are a chain of *layers*, such as a dictionary over bit-packed codes. A
//! relation replaces one layer and all within it, and keeps the bytes before that.

mod survey;

use arrow_schema::Fields;

use super::encoder::SearchEffort;
use super::encodings::Encoding;
use super::encodings::ints::{self, SearchOptions, difference, lookup};
use super::format::{EncodedColumn, StoredColumn};
use super::integer_view::IntegerView;
use super::numbers;
use super::wire::{Trust, put_bytes};

/// A segment with fewer rows than this does not repay the search.
const MIN_ROWS: usize = 512;
/// A survey is made for one segment in this many.
const SURVEY_EVERY: usize = 16;
/// A relation must save one byte in this many, to be worth reading a second column.
const MIN_SAVING: usize = 10;
/// The most proposals that are encoded in full, for one column in one segment.
const MAX_ATTEMPTS: u8 = 3;

/// How a column is stored against its base.
#[derive(Clone, Copy, PartialEq)]
enum Relation {
    Difference,
    Lookup,
}

/// A proposal to store `column` against `base`. Both are positions in the schema.
#[derive(Clone, Copy)]
struct ColumnPair {
    column: usize,
    base: usize,
    kind: Relation,
}

impl Relation {
    /// Which layer of a column's integers this relation works on, counting from the outermost as 0.
    /// `None` if it does not apply to the column.
    fn depth(self, view: &IntegerView, is_float: bool) -> Option<usize> {
        match self {
            // A lookup wants small numbers, such as a dictionary's codes, and those are innermost.
            Self::Lookup => Some(view.ints.layers().count() - 1),
            // The distance between two codes means nothing.
            Self::Difference if !view.is_values => None,
            // Nor does that between the bits of floats, but ALP has turned them into integers.
            Self::Difference if is_float => (view.ints.encoding == Encoding::Alp).then_some(1),
            Self::Difference => Some(0),
        }
    }
}

/// The encoded columns of one segment.
struct SegmentColumns<'a> {
    fields: &'a Fields,
    rows: usize,
    columns: &'a [EncodedColumn],
}

impl SegmentColumns<'_> {
    /// A column's integers. `None` if it has none, or is already stored against another.
    fn integers(&self, column: usize) -> Option<IntegerView> {
        let EncodedColumn { own, table, .. } = &self.columns[column];
        let stored = StoredColumn { bytes: own.clone(), table: table.clone(), base: None };
        IntegerView::open(self.fields[column].data_type(), self.rows, &stored, Trust::Known).ok()?
    }

    fn is_float(&self, column: usize) -> bool {
        self.fields[column].data_type().is_floating()
    }

    /// Encodes the column against its base. `None` unless that applies, and saves enough.
    fn relate(&self, ColumnPair { column, base, kind }: ColumnPair) -> Option<EncodedColumn> {
        let own = self.integers(column)?;
        let other = self.integers(base)?;
        let depth = kind.depth(&own, self.is_float(column))?;
        let base_depth = kind.depth(&other, self.is_float(base))?;
        let layer = own.ints.layers().nth(depth)?;
        let values = layer.to_vec(self.rows);
        let against = other.ints.layers().nth(base_depth)?.to_vec(self.rows);
        let float = numbers::float_of(self.fields[column].data_type()).filter(|_| depth == 0);
        let search = SearchOptions::new(SearchEffort::Full.depth())
            .with_float(float)
            .with_valid(own.valid.as_deref());
        let encoded = match kind {
            Relation::Difference => difference::encode(values, against, base_depth as u8, search),
            Relation::Lookup => lookup::encode(values, against, base_depth as u8, search)?,
        };
        let alone = &self.columns[column];
        if layer.offset + encoded.cost() >= alone.len() - alone.len() / MIN_SAVING {
            return None;
        }
        // Keep the column's nulls and outer layers, and replace the rest.
        let mut out = alone.own[..layer.offset].to_vec();
        put_bytes(&mut out, &encoded.bytes);
        // A shared table belongs to the outermost encoding, and goes if that was the one replaced.
        let table = alone.table.clone().filter(|_| depth > 0 || !own.is_values);
        Some(EncodedColumn {
            table,
            base: Some(base),
            ..EncodedColumn::new(Encoding::of(&encoded.bytes), out)
        })
    }
}

/// Stores some columns of each segment against others, where that makes them smaller.
///
/// A writer keeps one for all its segments, since columns that are related in one segment usually
/// are in the next.
#[derive(Default)]
pub struct CrossColumnEncoder {
    /// The pairs that the last segment used.
    kept: Vec<ColumnPair>,
    /// How many more segments go by before the next survey.
    segments_until_survey: usize,
}

impl CrossColumnEncoder {
    /// An upper bound on the heap that is kept between segments of this many columns.
    pub fn heap_bound(columns: usize) -> usize {
        columns * size_of::<ColumnPair>()
    }

    /// An upper bound on the heap that [`apply`](Self::apply) adds while it runs. `None` if the
    /// segment has too few rows or columns for it to be worth calling.
    pub fn scratch_bound(&self, rows: usize, columns: usize) -> Option<usize> {
        if rows < MIN_ROWS || columns < 2 {
            return None;
        }
        // The terms are: two columns' integers with their dictionary entries, a lookup's table with
        // the votes for each key's usual value, the search, and the survey.
        let keys = lookup::max_keys(rows);
        let search = ints::scratch_bound(keys.max(rows), SearchEffort::Full.depth());
        Some(rows * 32 + keys * 12 + search + survey::scratch_bound(rows, columns))
    }

    /// Replaces each of a segment's columns that is smaller when stored against another, and sets
    /// its [`base`](EncodedColumn::base). `columns` must be what the encoders made of `rows` rows,
    /// with one for each field.
    pub fn apply(&mut self, fields: &Fields, rows: usize, columns: &mut [EncodedColumn]) {
        let mut proposed = std::mem::replace(&mut self.kept, Vec::with_capacity(columns.len()));
        if self.segments_until_survey == 0 {
            self.segments_until_survey = SURVEY_EVERY;
            proposed = survey::propose(&SegmentColumns { fields, rows, columns });
        }
        self.segments_until_survey -= 1;
        let mut is_base = vec![false; columns.len()];
        let mut attempts = vec![0; columns.len()];
        for pair in proposed {
            let ColumnPair { column, base, .. } = pair;
            // No column may have two bases, or both have a base and be one.
            let taken = is_base[column] || columns[column].base.or(columns[base].base).is_some();
            if taken || attempts[column] == MAX_ATTEMPTS {
                continue;
            }
            attempts[column] += 1;
            if let Some(related) = (SegmentColumns { fields, rows, columns }).relate(pair) {
                columns[column] = related;
                is_base[base] = true;
                self.kept.push(pair);
            }
        }
    }
}

//! Collects rows from many batches into one array per column, ready to be encoded as a segment.
//!
//! Each column is a tree of [`ArrayStage`]s that mirrors its type: a list of structs is a list
//! stage over a struct stage over a stage for each field. Pushing copies only what the rows use. So
//! no batch is kept alive, a slice leaves its parent's other rows behind, and a million batches of
//! one row cost what one batch of a million does. Dictionary entries, and long strings in views,
//! are kept once per segment however many rows and batches repeat them. The one thing that is not
//! copied at once is a [large ordered dictionary](categories).
//!
//! The caller has a memory budget, so every stage can say how much it would grow before it copies
//! anything. Staging also makes arrays without Arrow's validation, which is sound only if each
//! stage is given arrays of its own type, and spans that lie within them. Every push checks both
//! (S7 in `SAFETY.md`).

mod buffers;
mod categories;
mod detached_dictionaries;
mod dictionary;
mod dictionary_orders;
mod fingerprint;
mod flat;
mod interner;
mod lists;
mod memory;
mod nested;
mod ordered_dictionary;
mod spans;
mod stage;
mod views;

use std::ops::Range;
use std::{mem, slice, vec};

use arrow_array::{ArrayRef, make_array};
use arrow_schema::{DataType, Field, Fields};

use self::buffers::StagedSize;
pub(super) use self::categories::same_values;
pub use self::detached_dictionaries::{DetachedDictionaries, DictionaryIds, DictionaryRequest};
pub use self::dictionary_orders::{DictionaryOrders, OrderChanges};
pub(super) use self::interner::Interner;
use self::memory::StagingMemory;
pub use self::memory::{LentBytes, PageLender};
use self::spans::Spans;
use self::stage::ArrayStage;
use crate::error::{Error, ErrorKind, Result};
use crate::fields::any_field;
use crate::strings::StringLayout;

/// The number of rows that [`Staging::fit`] measures first when nothing is known of their size.
const FIRST_GUESS: usize = 256;
/// How many guesses are made in proportion to the free bytes, before the search bisects instead.
const PROPORTIONAL_GUESSES: usize = 4;
/// The most that a proportional guess multiplies the one before it by.
const MAX_GUESS_GROWTH: f64 = 64.0;
/// Rows can share a value: a dictionary's entry, a view's string or a run's value. However large such
/// values of its first row are, a segment has room beside them for its limit divided by this.
/// Otherwise each row that shared them would get a segment and a copy of its own.
const AFTER_FIRST_ROW_DIVISOR: usize = 8;

/// The answer of [`Staging::fit`]: how many rows can join those that are staged, and at what cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RowsThatFit {
    /// The number of rows. Zero means that the segment is full, and must be taken first.
    pub rows: usize,
    /// An upper bound on what pushing them adds to [`Staging::heap_bytes`].
    pub bytes: usize,
}

/// The rows of the next segment, copied out of their batches.
///
/// A writer repeats three steps: it asks how many rows [`fit`](Self::fit), reserves the memory for
/// them, and [pushes](Self::push) them. When no more fit, it [takes](Self::take) the columns. The
/// [crate's example](crate#example) shows this.
pub struct Staging {
    fields: Fields,
    memory: StagingMemory,
    columns: Vec<ArrayStage>,
    rows: usize,
    /// The size of `columns`, measured after each push.
    held: StagedSize,
    /// The average bytes per row after the last push, from which `fit` makes its first guess.
    row_bytes: Option<usize>,
    /// The bytes of the first row that later ones may share, once [`push`](Self::push) has staged it.
    shared_bytes: usize,
}

impl Staging {
    /// Starts an empty segment on the heap, with a column for each field.
    pub fn new(fields: &Fields) -> Self {
        Self::in_memory(fields, StagingMemory::HEAP)
    }

    /// As [`new`](Self::new), with all but the short buffers in the lender's pages. The columns that are
    /// [taken](Self::take) keep those until they drop.
    pub fn in_pages(fields: &Fields, lender: impl PageLender + 'static) -> Self {
        Self::in_memory(fields, &StagingMemory::lent_by(lender))
    }

    /// Starts again with no rows and other fields, in the same kind of memory.
    pub fn reset(&mut self, fields: &Fields) {
        *self = Self::in_memory(fields, &self.memory);
    }

    fn in_memory(fields: &Fields, memory: &StagingMemory) -> Self {
        let columns = fields.iter().map(|field| ArrayStage::new(field, memory)).collect();
        let mut staging = Self {
            fields: fields.clone(),
            memory: memory.clone(),
            columns,
            rows: 0,
            held: StagedSize::NONE,
            row_bytes: None,
            shared_bytes: 0,
        };
        staging.measure();
        staging
    }

    /// The number of rows that are staged.
    #[inline]
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The bytes of the staged rows' Arrow buffers. This is what a segment's size is measured in.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.held.bytes
    }

    /// All the heap and the lent pages that are held: the rows, spare capacity, indexes and each column's overhead.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        self.held.heap
    }

    /// An upper bound on what [`take`](Self::take) adds to [`heap_bytes`](Self::heap_bytes).
    ///
    /// A column without children hands its buffers over as they are. One with children may be
    /// copied while it is put together, and may be nearly all of the segment.
    pub fn taking_bytes(&self) -> usize {
        let is_flat = |it: &DataType| *it == DataType::Boolean || StringLayout::of(it).is_some();
        if self.fields.iter().all(|field| is_flat(field.data_type())) { 0 } else { self.held.heap }
    }

    /// How many of `rows`, from the first, can be pushed while the segment stays within `max_rows`,
    /// and its Arrow buffers within `max_bytes`. When nothing is staged, at least one row fits
    /// whatever its size, and the values that it may share with others never take all of the room.
    ///
    /// The answer is cautious, since a repeated string is only noticed when it is pushed. So ask
    /// again after each push: the segment is full only when the answer is zero.
    pub fn fit(
        &self,
        columns: &[ArrayRef],
        rows: Range<usize>,
        max_rows: usize,
        max_bytes: usize,
    ) -> RowsThatFit {
        let min_rows = usize::from(self.rows == 0).min(rows.len());
        if self.check(columns, &rows).is_err() {
            // Allow all the rows, so that the caller goes on to `push`, which reports the error.
            return RowsThatFit { rows: rows.len(), bytes: 0 };
        }
        let limit = rows.len().min(max_rows.saturating_sub(self.rows)).max(min_rows);
        let least_max_bytes =
            self.shared_bytes(columns, &rows) + max_bytes / AFTER_FIRST_ROW_DIVISOR;
        let free_bytes = max_bytes.max(least_max_bytes).saturating_sub(self.held.bytes);
        // The search aims a little short of the free bytes, and stops once it comes close.
        let target_bytes = free_bytes - free_bytes / 64;
        let enough_bytes = free_bytes - free_bytes / 32;

        // The answer is at least `best.rows` and less than `too_many`. Measuring can take time for
        // each row, so no guess is far above a count that is known to fit.
        let mut best = RowsThatFit { rows: 0, bytes: 0 };
        let mut too_many = limit + 1;
        let mut guess =
            self.row_bytes.map_or(FIRST_GUESS, |row_bytes| free_bytes / row_bytes.max(1));
        let mut attempts = 0;
        while best.rows + 1 < too_many {
            let count = guess.clamp(best.rows + 1, too_many - 1);
            let cost = self.cost(columns, slice::from_ref(&(rows.start..rows.start + count)));
            if count <= min_rows || (!cost.overflows && cost.bytes <= free_bytes) {
                best = RowsThatFit { rows: count, bytes: cost.heap };
                if cost.bytes > enough_bytes {
                    break;
                }
            } else {
                too_many = count;
            }
            attempts += 1;
            guess = if attempts < PROPORTIONAL_GUESSES && !cost.overflows {
                let growth = target_bytes as f64 / cost.bytes.max(1) as f64;
                (count as f64 * growth.min(MAX_GUESS_GROWTH)) as usize
            } else {
                // The rows are uneven in size, or the limit is not one of bytes.
                best.rows.midpoint(too_many).min(count.saturating_mul(4))
            };
        }
        best
    }

    /// Copies rows that [`fit`](Self::fit) has allowed.
    ///
    /// # Errors
    ///
    /// Those of [`push_spans`](Self::push_spans), except that `rows` may be empty.
    pub fn push(&mut self, columns: &[ArrayRef], rows: Range<usize>) -> Result<()> {
        if rows.is_empty() {
            return self.check(columns, &rows);
        }
        if self.rows == 0 {
            self.check(columns, &rows)?;
            self.shared_bytes = self.shared_bytes(columns, &rows);
        }
        self.push_spans(columns, slice::from_ref(&rows))
    }

    /// The bytes of the segment's first row in the columns whose rows can share values. That row is
    /// the first of `rows` if nothing is staged. The columns must have passed [`check`](Self::check).
    fn shared_bytes(&self, columns: &[ArrayRef], rows: &Range<usize>) -> usize {
        if self.rows > 0 || rows.is_empty() {
            return self.shared_bytes;
        }
        let first_row = rows.start..rows.start + 1;
        let all = self.fields.iter().zip(&self.columns).zip(columns);
        all.filter(|((field, _), _)| any_field(field, can_share_values))
            .map(|((_, stage), column)| stage.cost(column, slice::from_ref(&first_row)).bytes)
            .sum()
    }

    /// An upper bound on what [`push_spans`](Self::push_spans) would add to the heap. `None` if the
    /// rows cannot join the staged ones, because an offset or a key would overflow, or an ordered
    /// dictionary cannot merge.
    ///
    /// # Panics
    ///
    /// It may panic if `push_spans` would refuse the columns' types or the ranges.
    pub fn cost_of_spans(&self, columns: &[ArrayRef], spans: &Spans) -> Option<usize> {
        let cost = self.cost(columns, spans);
        (!cost.overflows).then_some(cost.heap)
    }

    /// Copies scattered rows.
    ///
    /// # Errors
    ///
    /// These change nothing:
    ///
    /// - [`ErrorKind::TypeMismatch`] if the columns do not have the staged types.
    /// - [`ErrorKind::InvalidInput`] if a range is empty, starts before the end of the one before
    ///   it, or ends beyond a column.
    ///
    /// These discard all that was staged:
    ///
    /// - [`ErrorKind::TooLarge`] if an offset, a key or a run end would overflow its type.
    /// - [`ErrorKind::InvalidInput`] if an ordered dictionary cannot merge with the staged one.
    /// - [`ErrorKind::TypeMismatch`] if a union's child does not have the type of its field.
    pub fn push_spans(&mut self, columns: &[ArrayRef], spans: &Spans) -> Result<()> {
        let Some(added_rows) = spans::checked_count(spans) else {
            let message = "ranges of rows must ascend, and be neither empty nor overlapping";
            return Err(Error::new(ErrorKind::InvalidInput, message));
        };
        // The spans ascend, so they are all within the columns if the last one is.
        self.check(columns, spans.last().unwrap_or(&(0..0)))?;
        if added_rows == 0 {
            return Ok(());
        }
        // The stages are moved out while they change. If an append panics they are dropped, so
        // columns of unequal lengths can never be taken.
        let mut stages = mem::take(&mut self.columns);
        for (stage, column) in stages.iter_mut().zip(columns) {
            if let Err(error) = stage.append(column, spans) {
                *self = Self::in_memory(&self.fields, &self.memory);
                return Err(error);
            }
        }
        self.columns = stages;
        self.rows += added_rows;
        self.measure();
        self.row_bytes = Some(self.held.bytes.div_ceil(self.rows));
        Ok(())
    }

    /// Hands over the staged columns and starts an empty segment.
    pub fn take(&mut self) -> StagedColumns {
        let next =
            Self { row_bytes: self.row_bytes, ..Self::in_memory(&self.fields, &self.memory) };
        StagedColumns(mem::replace(self, next).columns.into_iter())
    }

    /// Checks that the columns have the staged types, and have all of `rows`.
    fn check(&self, columns: &[ArrayRef], rows: &Range<usize>) -> Result<()> {
        let suits = |(stage, column): (&ArrayStage, &ArrayRef)| stage.accepts(column.data_type());
        if columns.len() != self.columns.len() || !self.columns.iter().zip(columns).all(suits) {
            let message = "a batch's columns do not have the types of the table's";
            return Err(Error::new(ErrorKind::TypeMismatch, message));
        }
        if columns.iter().any(|column| column.len() < rows.end) {
            let message = format!("rows {rows:?} are not all within the batch");
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        Ok(())
    }

    fn cost(&self, columns: &[ArrayRef], spans: &Spans) -> StagedSize {
        self.columns.iter().zip(columns).map(|(stage, column)| stage.cost(column, spans)).sum()
    }

    fn measure(&mut self) {
        self.held = stage::held_by(&self.columns);
    }
}

/// Whether several rows of the field can point at one value.
fn can_share_values(field: &Field) -> bool {
    use DataType::*;
    matches!(
        field.data_type(),
        Dictionary(..) | RunEndEncoded(..) | Utf8View | BinaryView | ListView(_) | LargeListView(_)
    )
}

/// The columns of a segment, in order, from [`Staging::take`]. Each array takes over its column's
/// memory, so dropping it before asking for the next frees that memory early.
///
/// An item is an [`ErrorKind::InvalidInput`] error if its column's type is one that Arrow rejects.
pub struct StagedColumns(vec::IntoIter<ArrayStage>);

impl Iterator for StagedColumns {
    type Item = Result<ArrayRef>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.0.next()?.finish_column().map(make_array))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.0.size_hint()
    }
}

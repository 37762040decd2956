//! Rows waiting to become a segment.
//!
//! Each column is a tree of [`Stage`]s that mirrors its type. Pushing copies just what the rows use,
//! so no batch is kept alive, a slice leaves its parent behind, and a million batches of one row
//! cost what one batch of a million does. Long strings in views, and dictionary entries, are kept
//! once a segment however many rows and batches repeat them.

mod categories;
mod dictionary;
mod dictionary_orders;
mod fingerprint;
mod flat;
mod interner;
mod lists;
mod nested;
mod ordered_dictionary;
mod pile;
mod spans;
mod stage;
mod views;

use std::ops::Range;
use std::{mem, slice, vec};

use arrow_array::{ArrayRef, make_array};
use arrow_schema::{DataType, Fields};

pub use self::dictionary_orders::DictionaryOrders;
pub(super) use self::interner::Interner;
use self::pile::Size;
use self::spans::Spans;
use self::stage::Stage;
use crate::error::{Error, ErrorKind, Result};
use crate::strings::StringLayout;

/// The rows to measure first when nothing is known of their size.
const FIRST_GUESS: usize = 256;

/// How many rows can join those that are staged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RowsThatFit {
    /// Zero means that the staged rows must be taken first.
    pub rows: usize,
    /// An upper bound on what pushing them adds to [`Staging::heap_bytes`].
    pub bytes: usize,
}

/// The rows of the next segment.
pub struct Staging {
    fields: Fields,
    columns: Vec<Stage>,
    rows: usize,
    held: Size,
    /// The bytes per row that the last push measured, to guess from.
    row_bytes: Option<usize>,
}

impl Staging {
    pub fn new(fields: &Fields) -> Self {
        let columns = fields.iter().map(|field| Stage::new(field)).collect();
        let mut staging =
            Self { fields: fields.clone(), columns, rows: 0, held: Size::NONE, row_bytes: None };
        staging.measure();
        staging
    }

    #[inline]
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The bytes of the rows' Arrow buffers.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.held.bytes
    }

    /// All the heap that is held: the rows, room to grow, indexes and each column's overhead.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        self.held.heap
    }

    /// An upper bound on what [`take`](Self::take) adds to that. A column with children may be put
    /// together beside its parts, and may be nearly all of the segment.
    pub fn taking_bytes(&self) -> usize {
        let is_flat = |it: &DataType| *it == DataType::Boolean || StringLayout::of(it).is_some();
        if self.fields.iter().all(|field| is_flat(field.data_type())) { 0 } else { self.held.heap }
    }

    /// How many of `rows`, from the first, can be pushed while the segment stays within `max_rows`,
    /// and its Arrow buffers within `max_bytes`. At least one can when nothing is staged.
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
        let forced = usize::from(self.rows == 0).min(rows.len());
        if self.check(columns, &rows).is_err() {
            // Pushing reports it.
            return RowsThatFit { rows: rows.len(), bytes: 0 };
        }
        let limit = rows.len().min(max_rows.saturating_sub(self.rows)).max(forced);
        let room = max_bytes.saturating_sub(self.held.bytes);

        // Measuring can take time for each row, so no guess is far above a count known to fit.
        let mut best = RowsThatFit { rows: 0, bytes: 0 };
        let mut too_many = limit + 1;
        let mut guess = self.row_bytes.map_or(FIRST_GUESS, |row_bytes| room / row_bytes.max(1));
        let mut attempts = 0;
        while best.rows + 1 < too_many {
            let count = guess.clamp(best.rows + 1, too_many - 1);
            let cost = self.cost(columns, slice::from_ref(&(rows.start..rows.start + count)));
            if count <= forced || (!cost.overflows && cost.bytes <= room) {
                best = RowsThatFit { rows: count, bytes: cost.heap };
                if cost.bytes > room - room / 32 {
                    break;
                }
            } else {
                too_many = count;
            }
            attempts += 1;
            guess = if attempts < 4 && !cost.overflows {
                // In proportion to the room, aiming a little short.
                let share = (room - room / 64) as f64 / cost.bytes.max(1) as f64;
                (count as f64 * share.min(64.0)) as usize
            } else {
                best.rows.midpoint(too_many).min(count.saturating_mul(4))
            };
        }
        best
    }

    /// Copies rows that [`fit`](Self::fit) has allowed. Columns of the wrong types change nothing.
    /// Rows that overflow an offset or a key, or whose ordered dictionary cannot merge with the
    /// staged one, are an error that discards all that was staged.
    pub fn push(&mut self, columns: &[ArrayRef], rows: Range<usize>) -> Result<()> {
        self.check(columns, &rows)?;
        if rows.is_empty() { Ok(()) } else { self.push_spans(columns, slice::from_ref(&rows)) }
    }

    /// An upper bound on what [`push_spans`](Self::push_spans) would add to the heap, or `None` if
    /// an offset or a key would overflow, or an ordered dictionary cannot merge.
    pub fn cost_of_spans(&self, columns: &[ArrayRef], spans: &Spans) -> Option<usize> {
        let cost = self.cost(columns, spans);
        (!cost.overflows).then_some(cost.heap)
    }

    /// Copies scattered rows: at least one range, ascending and none empty. They must lie within
    /// the columns, which must have the staged types (S7).
    pub fn push_spans(&mut self, columns: &[ArrayRef], spans: &Spans) -> Result<()> {
        // Were this to stop half way, the columns would be dropped and not seen again.
        let mut stages = mem::take(&mut self.columns);
        for (stage, column) in stages.iter_mut().zip(columns) {
            if let Err(error) = stage.append(column, spans) {
                *self = Self::new(&self.fields);
                return Err(error);
            }
        }
        self.columns = stages;
        self.rows += spans::count(spans);
        self.measure();
        self.row_bytes = Some(self.held.bytes.div_ceil(self.rows));
        Ok(())
    }

    /// Hands over the staged columns and starts an empty segment.
    pub fn take(&mut self) -> Result<StagedColumns> {
        let next = Self { row_bytes: self.row_bytes, ..Self::new(&self.fields) };
        Ok(StagedColumns(mem::replace(self, next).columns.into_iter()))
    }

    fn check(&self, columns: &[ArrayRef], rows: &Range<usize>) -> Result<()> {
        let suits = |(stage, column): (&Stage, &ArrayRef)| stage.takes(column.data_type());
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

    fn cost(&self, columns: &[ArrayRef], spans: &Spans) -> Size {
        self.columns.iter().zip(columns).map(|(stage, column)| stage.cost(column, spans)).sum()
    }

    fn measure(&mut self) {
        self.held = stage::held_by(&self.columns);
    }
}

/// The columns of a segment, in order. Each array takes over its column's memory.
pub struct StagedColumns(vec::IntoIter<Stage>);

impl Iterator for StagedColumns {
    type Item = Result<ArrayRef>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.0.next()?.finish().map(make_array))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.0.size_hint()
    }
}

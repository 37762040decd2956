//! Reads a window function's arguments from the first row of a partition to the last.
//!
//! Only some rows may *count*: those that pass a `FILTER`, or with `IGNORE NULLS` those that have a value.

use datafusion::arrow::array::ArrayRef;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use futures::{TryStreamExt, stream::BoxStream};

/// The arguments from one batch.
#[derive(Default)]
pub struct Arguments {
    /// Those of the rows that count.
    arrays: Vec<ArrayRef>,
    rows: usize,
    /// For each row and for the end, how many rows before it count. `None` if all do.
    counted_before: Option<Vec<usize>>,
}

impl Arguments {
    pub fn of_all(arrays: Vec<ArrayRef>, rows: usize) -> Self {
        Self { arrays, rows, counted_before: None }
    }

    /// `counts` says of each row of the batch whether it is in `arrays`.
    pub fn of_some(arrays: Vec<ArrayRef>, counts: impl Iterator<Item = bool>) -> Self {
        let mut counted_before = vec![0];
        let mut counted = 0;
        for counts in counts {
            counted += usize::from(counts);
            counted_before.push(counted);
        }
        Self { arrays, rows: counted_before.len() - 1, counted_before: Some(counted_before) }
    }

    /// The first argument of the rows that count. It may be `None` if the batch has no rows.
    pub fn first(&self) -> Option<&ArrayRef> {
        self.arrays.first()
    }

    fn counted_before(&self, row: usize) -> usize {
        self.counted_before.as_ref().map_or(row, |counts| counts[row])
    }
}

pub struct Cursor {
    ahead: BoxStream<'static, Result<Arguments>>,
    batch: Arguments,
    /// How many rows of `batch` it has passed.
    offset: usize,
    /// How many rows of the partition it has passed, and how many of those count.
    position: u64,
    counted: u64,
}

impl Cursor {
    pub fn new(ahead: BoxStream<'static, Result<Arguments>>) -> Self {
        Self { ahead, batch: Arguments::default(), offset: 0, position: 0, counted: 0 }
    }

    /// Moves forwards until `target` rows are behind it. `visit` is given the arrays of each batch on
    /// the way, with the offset and the length of the part that is passed, unless that is empty.
    pub async fn advance(
        &mut self,
        target: u64,
        mut visit: impl FnMut(&[ArrayRef], usize, usize) -> Result<()>,
    ) -> Result<()> {
        while self.position < target {
            self.load().await?;
            let rows = (target - self.position).min((self.batch.rows - self.offset) as u64);
            let first = self.batch.counted_before(self.offset);
            self.offset += rows as usize;
            self.position += rows;
            let counted = self.batch.counted_before(self.offset) - first;
            self.counted += counted as u64;
            if counted > 0 {
                visit(&self.batch.arrays, first, counted)?;
            }
        }
        Ok(())
    }

    /// Moves forwards until `target` rows are behind it, and returns how many of those count.
    pub async fn skip_to(&mut self, target: u64) -> Result<u64> {
        self.advance(target, |_, _, _| Ok(())).await?;
        Ok(self.counted)
    }

    /// Moves forwards to the row that counts and has `ordinal` such rows before it. Returns the first
    /// argument's array, and that row's place in it.
    pub async fn seek_counted(&mut self, ordinal: u64) -> Result<(&ArrayRef, usize)> {
        let index = loop {
            self.load().await?;
            let first = self.batch.counted_before(self.offset);
            let index = first as u64 + (ordinal - self.counted);
            if index < self.batch.counted_before(self.batch.rows) as u64 {
                break index as usize;
            }
            self.skip_to(self.position + (self.batch.rows - self.offset) as u64).await?;
        };
        Ok((&self.batch.arrays[0], index))
    }

    /// Reads on until its batch has a row that it has not passed.
    async fn load(&mut self) -> Result<()> {
        while self.offset == self.batch.rows {
            let past_the_end = || internal_datafusion_err!("a frame ends after its partition");
            self.batch = self.ahead.try_next().await?.ok_or_else(past_the_end)?;
            self.offset = 0;
        }
        Ok(())
    }
}

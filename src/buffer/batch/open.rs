//! Rows on their way into a block: their format's bytes, and then any hashes.

use super::{Batch, Hashed, grow, growth};
use crate::buffer::room::Room;
use crate::error::Result;
use crate::pool::{ChunkBuilder, Reporting};
use std::ops::Range;

/// The rows of one block, on the heap.
pub(crate) struct Open<B: Batch> {
    stage: B::Stage,
    hashes: Vec<u64>,
    rows: usize,
    /// The most heap that it may hold, which its first row decides.
    limit: usize,
}

/// Rows that a block has room for.
pub(crate) struct Fit {
    spans: Vec<Range<usize>>,
    pub rows: usize,
    /// An upper bound on what they add to [`Open::held`].
    pub bytes: usize,
}

impl<B: Batch> Open<B> {
    pub fn new(schema: &B::Schema) -> Box<Self> {
        Box::new(Self { stage: B::stage(schema), hashes: Vec::new(), rows: 0, limit: 0 })
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn held(&self) -> usize {
        size_of::<Self>() + B::held(&self.stage) + self.hashes.capacity() * size_of::<u64>()
    }

    /// How many of `rows`, which ascend, can join. `None` means that the block is full, which an
    /// empty one never is: it widens `room` for a large first row, or fails.
    pub fn fit(
        &mut self,
        batch: &B,
        rows: &[usize],
        room: &mut Room,
        reporting: Reporting,
    ) -> Result<Option<Fit>> {
        let measure = |open: &Self, rows: &[usize]| {
            let spans = rows.chunk_by(|row, next| row + 1 == *next);
            let spans: Vec<_> = spans.map(|span| span[0]..span[0] + span.len()).collect();
            let bytes = batch.cost(&spans, &open.stage)? + growth(&open.hashes, rows.len());
            Some(Fit { spans, rows: rows.len(), bytes })
        };
        let held = self.held();
        if self.rows == 0 {
            let first = measure(self, &rows[..1]).map_or(usize::MAX, |fit| held + fit.bytes);
            self.limit = room.limit_for(first, reporting)?;
        }
        let mut count = rows.len().min(room.block_rows() - self.rows);
        while count > 0 {
            match measure(self, &rows[..count]) {
                Some(fit) if held + fit.bytes <= self.limit => return Ok(Some(fit)),
                // Filling the last of a block would take many small steps.
                _ if self.rows > 0 && held + room.block() / 4 > self.limit => break,
                _ => count /= 2,
            }
        }
        Ok(None)
    }

    /// `hashes` has one for each row of the batch, in every call or in none.
    pub fn append(&mut self, batch: &B, hashes: Option<&[u64]>, fit: &Fit) -> Result<()> {
        batch.append(&fit.spans, &mut self.stage)?;
        if let Some(hashes) = hashes {
            grow(&mut self.hashes, fit.rows);
            self.hashes.extend(fit.spans.iter().flat_map(|span| &hashes[span.clone()]));
        }
        self.rows += fit.rows;
        Ok(())
    }

    /// Hands the rows over without making a block of them.
    pub fn into_rows(self, schema: &B::Schema) -> Result<Hashed<B>> {
        Ok(Hashed { batch: B::finish(self.stage, schema)?, hashes: self.hashes })
    }

    pub fn into_block(self, schema: &B::Schema, room: &Room) -> Result<ChunkBuilder> {
        let mut block = room.account().chunk_builder(self.held() + room.overhead())?;
        let Hashed { batch, hashes } = self.into_rows(schema)?;
        batch.write(&mut block)?;
        block.extend_from_slice(bytemuck::cast_slice(&hashes))?;
        Ok(block)
    }
}

/// Copies out a block whose rows have hashes.
pub(crate) fn read_block<B: Batch>(
    block: &[u8],
    schema: &B::Schema,
    rows: usize,
) -> Result<Hashed<B>> {
    let (batch, hashes) = block.split_at(block.len() - rows * size_of::<u64>());
    Ok(Hashed {
        batch: B::read(batch, schema, rows)?,
        hashes: bytemuck::pod_collect_to_vec(hashes),
    })
}

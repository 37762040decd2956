//! What the writers of all four formats share: getting records from the caller into a draft.
//!
//! A push takes the first of these ways that is open to it:
//!
//! 1. A small record is copied into the [`PushBuffer`], which is part of the writer. That takes no
//!    lock, and so no other thread can ever take that memory back, which is why it is small.
//! 2. The buffer and the record are copied into the [`OpenSegment`] where it lies paused. That takes
//!    the segment's own lock, which only a thread that wants its memory competes for.
//! 3. [Steps](crate::pool::Stepper) open, grow and seal chunks. They may block on the disk, and take
//!    turns with the store's other scans and writers.

use super::open_segment::{ChunkLayout, OpenSegment, Records};
use crate::cache::{Partition, PartitionDraft};
use crate::error::{Error, Result};
use crate::pool::Stepper;

/// The most that a writer buffers. It spreads the cost of a lock over many small records.
pub(super) const PUSH_BUFFER_BYTES: usize = 1024;

/// Up to `N` bytes, inline.
pub(super) struct PushBuffer<const N: usize> {
    bytes: [u8; N],
    len: usize,
}

impl<const N: usize> PushBuffer<N> {
    pub fn new() -> Self {
        Self { bytes: [0; N], len: 0 }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// # Panics
    ///
    /// If the bytes do not fit.
    #[inline]
    pub fn extend(&mut self, bytes: &[u8]) {
        let end = self.len + bytes.len();
        self.bytes[self.len..end].copy_from_slice(bytes);
        self.len = end;
    }

    pub fn as_slice(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    /// Empties it, and gives what it had.
    pub fn take(&mut self) -> &[u8] {
        &self.bytes[..std::mem::take(&mut self.len)]
    }
}

pub(super) struct RecordWriter {
    draft: PartitionDraft,
    layout: ChunkLayout,
    /// `None` until the first write, and again after a failure.
    segment: Option<Stepper<OpenSegment>>,
    /// The records in the push buffer must take less than this, so that they belong to the open
    /// segment. It is 0 after a failure, which keeps a poisoned writer off the fast path.
    buffer_limit: usize,
}

impl RecordWriter {
    pub fn new(draft: PartitionDraft, layout: ChunkLayout) -> Self {
        Self { draft, layout, segment: None, buffer_limit: 0 }
    }

    pub fn draft(&self) -> &PartitionDraft {
        &self.draft
    }

    /// Whether the push buffer may come to hold records that take `len` bytes.
    #[inline]
    pub fn may_buffer(&self, len: usize) -> bool {
        len < self.buffer_limit
    }

    /// Appends all of `inputs` if that needs no step, and otherwise none. Says whether it has. The
    /// first must be what the push buffer holds.
    pub fn try_write(&mut self, inputs: &[Records]) -> bool {
        let Some(segment) = &mut self.segment else { return false };
        let room_left = segment.while_paused(|segment| segment.append_in_place(inputs));
        room_left.inspect(|&room| self.buffer_limit = room.min(PUSH_BUFFER_BYTES)).is_some()
    }

    /// Appends what the push buffer held, and then other records. A failure poisons the writer.
    #[cold]
    pub fn write_in_steps(&mut self, inputs: [Records; 2]) -> Result<()> {
        self.run_steps(|draft, segment| {
            inputs.into_iter().try_for_each(|input| write_all(draft, segment, input))
        })?;
        // This only learns how much may be buffered now.
        self.try_write(&[]);
        Ok(())
    }

    fn run_steps(
        &mut self,
        run: impl FnOnce(&mut PartitionDraft, &mut Stepper<OpenSegment>) -> Result<()>,
    ) -> Result<()> {
        self.buffer_limit = 0;
        // Take the segment out, so that an error or a panic drops it and refunds its memory.
        let segment = self.segment.take();
        self.draft.write_or_poison(|draft| {
            let mut segment = segment.unwrap_or_else(|| {
                draft.account().stepper(OpenSegment::new(draft, self.layout), draft.account())
            });
            run(draft, &mut segment)?;
            self.segment = Some(segment);
            Ok(())
        })
    }

    /// Frees all that was written, and makes every later call fail. Returns the error that they
    /// will repeat, which is `error` unless the writer had failed already.
    pub fn abandon(&mut self, error: Error) -> Result<()> {
        self.run_steps(|_, _| Err(error))
    }

    /// Appends the records that were buffered, ends the last segment, and publishes the draft.
    pub fn finish(mut self, buffered: Records) -> Result<Partition> {
        if self.segment.is_some() {
            self.run_steps(|draft, segment| {
                write_all(draft, segment, buffered)?;
                step(draft, segment, &mut Records::default())
            })?;
            self.segment = None;
        }
        self.draft.publish()
    }
}

fn write_all(
    draft: &mut PartitionDraft,
    segment: &mut Stepper<OpenSegment>,
    mut input: Records,
) -> Result<()> {
    while input.len() > 0 && segment.while_paused(|it| it.append_in_place(&[input])).is_none() {
        step(draft, segment, &mut input)?;
    }
    Ok(())
}

/// Runs one step, and adds the segment that it has ended, if any, to the draft.
fn step(
    draft: &mut PartitionDraft,
    segment: &mut Stepper<OpenSegment>,
    input: &mut Records,
) -> Result<()> {
    let ended = segment.step_blocking(|segment, attempt| segment.step(draft, input, attempt))?;
    // If `push_chunk` is refused memory, the chunk is lost, so a step that may be run again cannot
    // call it. It takes its own turn, during which the chunk can spill.
    ended.into_iter().try_for_each(|piece| draft.push_chunk(piece.rows, piece.chunk))
}

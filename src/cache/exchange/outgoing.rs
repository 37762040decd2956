//! The segments that an export is sending, which it reads without ever holding a pin while it writes.
//!
//! The sink may stall for any time. So a chunk is copied out a slice at a time, and meanwhile its
//! segment's pins lie [paused](crate::pool::Stepper), where whoever needs their memory can take it.
//! The export then loads the chunks that are left one by one, each in a step.
//!
//! Unlike a scan, an export never lets go of a droppable partition. A stream takes only whole segments,
//! and a rebuild may cut them at other rows than those that have been sent.

use crate::account::Account;
use crate::cache::{PinnedSegment, Segment, SegmentCursor, step_or_rebuild};
use crate::error::Result;
use crate::pool::{Attempt, Chunk, Loss, Pausable, Pin, Reporting, Stepper};
use std::ops::Range;

pub(super) struct OutgoingSegments {
    state: Stepper<OutgoingState>,
    /// The chunks' account, asking quietly, as steps must.
    quiet: Account,
}

struct OutgoingState {
    cursor: SegmentCursor<()>,
    /// The current segment's pins, by the index of their chunk, as far as it still has them.
    pins: Vec<Option<Pin>>,
    /// At least the memory that those hold.
    pinned_bytes: usize,
}

impl OutgoingSegments {
    /// `account` is that of the cursor's chunks.
    pub fn new(cursor: SegmentCursor<()>, account: &Account) -> Self {
        let state = OutgoingState { cursor: cursor.for_steps(), pins: Vec::new(), pinned_bytes: 0 };
        let quiet = account.reporting(Reporting::Never);
        Self { state: account.stepper(state, account), quiet }
    }

    /// Goes on to the next segment, which has been loaded, and so is known to be whole. Its pins stay here.
    pub fn next_segment(&mut self) -> Result<Option<PinnedSegment>> {
        step_or_rebuild(
            &mut self.state,
            |state| &mut state.cursor,
            |state, attempt| {
                state.unpin();
                Ok(state.cursor.step_blocking(attempt)?.map(|(mut segment, bookmark)| {
                    state.pins.extend(segment.pins.drain(..).map(Some));
                    state.pinned_bytes = bookmark.pinned_bytes;
                    segment
                }))
            },
        )
    }

    /// Lets go of the current segment. The next copy can then be of any other.
    pub fn unpin(&mut self) {
        self.state.while_paused(OutgoingState::unpin);
    }

    /// Runs `work` in a step, with all of the current segment's chunks pinned. It must ask for memory
    /// through the handle that it is given, and may be run again after a refusal.
    pub fn with_pins<R>(
        &mut self,
        segment: &Segment,
        work: impl Fn(&[Pin], &Account) -> Result<R>,
    ) -> Result<R> {
        let chunks = || (0..segment.chunks.len()).map(|index| &segment.chunks[index]);
        self.state.step_blocking(|state, attempt| {
            if attempt != Attempt::InCompany {
                state.cursor.stop_reading_ahead();
            }
            // Pinning a chunk anew would count as another use of it.
            let mut held = std::mem::take(&mut state.pins).into_iter();
            let pin = |chunk: &Chunk| {
                held.next().flatten().map_or_else(|| chunk.pin_on(self.quiet.terms()), Ok)
            };
            let pins: Vec<_> = chunks().map(pin).collect::<Result<_>>()?;
            let outcome = work(&pins, &self.quiet)?;
            state.pins = pins.into_iter().map(Some).collect();
            state.pinned_bytes = chunks().map(Chunk::page_bytes).sum();
            Ok(outcome)
        })
    }

    /// Appends a range of one of the current segment's chunks to `out`.
    pub fn copy(
        &mut self,
        segment: &Segment,
        chunk_index: usize,
        range: Range<usize>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let was_pinned = self.state.while_paused(|state| {
            let pin = state.pins.get(chunk_index).and_then(Option::as_ref);
            pin.inspect(|pin| out.extend_from_slice(&pin[range.clone()])).is_some()
        });
        if was_pinned {
            return Ok(());
        }
        let chunk = &segment.chunks[chunk_index];
        self.state.step_blocking(|state, attempt| {
            // One pin at a time needs the least memory.
            state.unpin();
            if attempt != Attempt::InCompany {
                state.cursor.give_back(Loss::Time);
            }
            let pin = chunk.pin_on(self.quiet.terms())?;
            out.extend_from_slice(&pin[range.clone()]);
            state.pins.resize(chunk_index, None);
            state.pins.push(Some(pin));
            state.pinned_bytes = chunk.page_bytes();
            Ok(())
        })
    }
}

impl OutgoingState {
    fn unpin(&mut self) {
        self.pins.clear();
        self.pinned_bytes = 0;
    }
}

impl Pausable for OutgoingState {
    fn held_bytes(&self, loss: Loss) -> usize {
        if loss == Loss::Time { self.cursor.held_bytes(loss) + self.pinned_bytes } else { 0 }
    }

    fn give_back(&mut self, loss: Loss) {
        if loss == Loss::Time {
            self.unpin();
            self.cursor.give_back(loss);
        }
    }

    fn discard(&mut self) {
        self.unpin();
        self.cursor.discard();
    }
}

//! What the pool does before a refusal that would fail a query.
//!
//! In company, memory may be held for a moment by a scan or a writer, or until another query ends. Neither is a reason to fail.

use super::{ForebayPool, room_for_scans};
use crate::hand_off::{self, hand_off_and_block};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::MemoryReservation;
use forebay::Reservation;
use std::{thread, time::Duration};

/// How often a consumer that waits for other queries asks again.
const RETRY_INTERVAL: Duration = Duration::from_millis(10);
/// The charge for batches in flight is lowered by the limit divided by this at a time.
const GIVING_WAY_STEPS: usize = 16;

pub fn is_refused(outcome: &Result<()>) -> bool {
    matches!(outcome, Err(DataFusionError::ResourcesExhausted(_)))
}

impl ForebayPool {
    /// Asks again for what has been refused, and blocks for whoever is going to give way.
    pub(super) fn insist(
        &self,
        held: &mut Reservation,
        reservation: &MemoryReservation,
        more: usize,
    ) -> Result<()> {
        let ask = |held: &mut Reservation| {
            self.wait_for_other_queries(held, reservation, more).unwrap_or_else(|| {
                self.grow_with_margin(held, reservation, more, Reservation::grow_in_turn)
            })
        };
        let outcome = ask(held);
        let Some(query) = self.query.as_ref().filter(|_| is_refused(&outcome)) else {
            return outcome;
        };
        // The charge for the batches in flight is a guess, for which no query should fail. It stands for real memory
        // all the same, so it gives way only as far as it must.
        for step in (1..GIVING_WAY_STEPS).rev() {
            query.batches.lower_guarantee(self.account.limit() / GIVING_WAY_STEPS * step);
            let outcome =
                self.grow_with_margin(held, reservation, more, Reservation::try_grow_quietly);
            if !is_refused(&outcome) {
                return outcome;
            }
        }
        query.batches.lower_guarantee(0);
        query.guesses.end_all();
        ask(held)
    }

    /// Whether refusing `more` to a consumer that has `held` would fail its query.
    pub(super) fn must_have(
        &self,
        reservation: &MemoryReservation,
        held: usize,
        more: usize,
    ) -> bool {
        let consumer = reservation.consumer();
        if !consumer.can_spill() {
            // A sort-merge join does not say that it can.
            return !consumer.name().starts_with("SMJStream");
        }
        // DataFusion's own spill by merging, which fails without a little memory, or without a second reservation.
        !consumer.name().starts_with("Forebay")
            && (self.is_small(held.saturating_add(more)) || held > reservation.size())
    }

    /// Asks again while other queries run, if this one would have room alone. `None` if that comes to nothing.
    fn wait_for_other_queries(
        &self,
        held: &mut Reservation,
        reservation: &MemoryReservation,
        more: usize,
    ) -> Option<Result<()>> {
        let query = self.query.as_ref().filter(|_| hand_off::is_multi_threaded())?;
        let limit = query.session.limit();
        if self.account.used().saturating_add(more) > limit - room_for_scans(limit) {
            return None;
        }
        let retry = || {
            thread::sleep(RETRY_INTERVAL);
            let outcome =
                self.grow_with_margin(held, reservation, more, Reservation::try_grow_quietly);
            (!is_refused(&outcome)).then_some(outcome)
        };
        hand_off_and_block(|| query.member.retry_while_others_run(retry))
    }
}

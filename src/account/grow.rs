//! A grow that waits, blocking or as a future.
//!
//! A reservation that shrinks wakes the waiters. Memory can also come free with nobody to tell
//! them, as when a pin drops, which takes no lock. So waiters also ask again every [`RETRY`].

use super::reservation::Reservation;
use crate::budget::{Cause, Place};
use crate::error::{Error, ErrorKind, Result};
use crate::pool::{Errand, Refused};
use crate::sync::{Alarm, RETRY, now};
use std::task::{Poll, Waker, ready};
use std::time::{Duration, Instant};

pub(super) struct Grow<'a> {
    reservation: &'a mut Reservation,
    bytes: usize,
    /// `None` for one too far off to represent.
    deadline: Option<Instant>,
    place: Option<Place>,
    /// An eviction that the store's threads are doing for a future.
    errand: Option<Errand>,
}

impl<'a> Grow<'a> {
    pub fn new(reservation: &'a mut Reservation, bytes: usize, timeout: Duration) -> Self {
        Self { reservation, bytes, deadline: now().checked_add(timeout), place: None, errand: None }
    }

    pub fn block(mut self) -> Result<()> {
        if self.reservation.holding.grow_within_slack(self.bytes) {
            return Ok(());
        }
        let alarm = Alarm::new();
        let waker = Waker::from(alarm.clone());
        loop {
            if let Poll::Ready(outcome) = self.ask(&waker, true) {
                return outcome;
            }
            alarm.wait(RETRY);
        }
    }

    pub fn poll(&mut self, waker: &Waker) -> Poll<Result<()>> {
        let has_threads = self.reservation.account.inner.pool.has_threads();
        let outcome = self.ask(waker, !has_threads);
        if outcome.is_ready() {
            self.place = None;
        } else if !has_threads {
            waker.wake_by_ref();
        }
        outcome
    }

    fn ask(&mut self, waker: &Waker, evict_here: bool) -> Poll<Result<()>> {
        let Reservation { holding, account } = &mut *self.reservation;
        let (home, bytes) = (&account.inner, self.bytes);
        let place = match &self.place {
            Some(place) => place,
            None => match holding.try_grow(bytes, u64::MAX) {
                Ok(room) => {
                    home.pool.heap.trim(room.root);
                    return Poll::Ready(Ok(()));
                }
                Err(short) => {
                    holding.check_possible(bytes).map_err(|error| home.pool.refuse(error))?;
                    let place = self.place.insert(Place::join(holding, bytes, short));
                    home.pool.start_patrol();
                    place
                }
            },
        };
        place.listen(waker);

        let mut ask = || holding.try_grow(bytes, place.turn());
        let outcome = if evict_here {
            home.evict_between(bytes, ask)
        } else {
            loop {
                let late = self.deadline.is_some_and(|deadline| now() >= deadline);
                match (ask(), &self.errand) {
                    (Err(short), None) if short.cause == Cause::Chunks => {
                        match Errand::make_room(home, bytes) {
                            Some(errand) => self.errand = Some(errand),
                            None => break Err(Refused::from(short)),
                        }
                    }
                    (Err(short), Some(errand)) if short.cause == Cause::Chunks => {
                        let failure = ready!(errand.poll(waker)).err();
                        self.errand = None;
                        if failure.is_some() || late {
                            break ask().map_err(|short| Refused::after(short, failure));
                        }
                    }
                    (outcome, _) => break outcome.map_err(Refused::from),
                }
            }
        };
        let refused = match outcome {
            Ok(room) => {
                home.pool.heap.trim(room.root);
                return Poll::Ready(Ok(()));
            }
            Err(refused) => refused,
        };

        place.refused(refused.short);
        home.budget.revoke_for(bytes, refused.short);
        if refused.short.cause == Cause::Aborted
            || self.deadline.is_some_and(|deadline| now() >= deadline)
        {
            Poll::Ready(Err(home.explain(bytes, refused)))
        } else if home.budget.owes_an_answer() {
            let message = format!(
                "{} must give revocable memory back before it waits for more",
                account.path()
            );
            Poll::Ready(Err(Error::new(ErrorKind::Revoked, message)))
        } else {
            Poll::Pending
        }
    }
}

//! The one way to get memory.
//!
//! Every charge, reservation, guarantee, new chunk and load is a [`Request`], and one state machine
//! serves them all. [`Acquire::advance`] repeats these steps under the store's lock:
//!
//! 1. **Ask the ledger.** If it grants the request, we are done. A blocking caller gets the lock,
//!    still held, to take its pages with. Releasing that trims the idle pages to the room that is left.
//! 2. **Evict**, if chunks are in the way, and ask again. Those that have a disk copy go at once.
//!    Writing the others releases the lock.
//! 3. **Take back**, unless the request is optional. Scans and writers that are `paused` give their
//!    memory at once, and we ask again. Then the indexes of datasets are paged out
//!    (`index_nodes`). Holders of revocable memory are asked for it, and a needed request itself
//!    answers for those that are idle (`idle_holders`).
//! 4. **Wait**, if the request is needed and it is not too late. It parks in the ledger in the same
//!    hold of the lock in which it was refused, and starts again from step 1 when it is woken.
//! 5. **Refuse**: put the reason into words, release the lock, and tell the store's owner.
//!
//! There are two drivers. [`Acquire::block`] does the disk work of step 2 itself, and sleeps in step
//! 4. [`Acquire::poll`] hands the disk work to the store's threads, and returns `Pending` for both.
//! A blocking request that is only [attempted](crate::sync::without_blocking) gives up at either.
//!
//! A waiter is woken by a refund or a new limit (`budget::waiters`), an abort, a holder's answer
//! (`budget::revocation`), the last unpin of a chunk (`pin_watch`), or the end of the eviction that
//! it handed over (`jobs`). It sets a `timer` only for its deadline, the end of a holder's grace, to
//! look again during another thread's answer, and to retry an eviction that has failed.
//! A deadline never interrupts an eviction that is under way.

use super::account::AccountInner;
use super::calls::would_block_error;
use super::deadline::Deadline;
use super::evict::{Evictor, Progress};
use super::gate::StepGate;
use super::guard::PoolGuard;
use super::idle_holders::{AnswerStage, DueAnswer};
use super::jobs::Task;
use super::request::{Reporting, Request, Urgency};
use super::shared::Pool;
use crate::budget::{Cause, MemoryUse, Parking, RevocationOutlook, Shortfall, Turn, WakeTimes};
use crate::error::{Error, ErrorKind, MemoryShortage, Result};
use crate::sync::{ThreadWaker, Wait, now, would_block};
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

/// How often a waiter looks again while another thread answers for an idle holder. That answer wakes
/// only the first of those that wait, and further holders may have to be asked meanwhile.
const RETRY_DURING_ANSWER: Duration = Duration::from_millis(250);

/// How long a waiter lets pass after a failed write, or after finding every droppable partition or
/// index node in use. Nothing tells us when the disk has room again, or when one of those is let go.
const RETRY_AFTER_FAILED_EVICTION: Duration = Duration::from_millis(100);

impl<'a> PoolGuard<'a> {
    /// Gets the memory for a request, blocking if it must. On success the lock is still held.
    #[inline]
    pub fn acquire(mut self, request: Request) -> Result<Self> {
        self = self.watch_process(request.bytes);
        match self.try_grant(&request, None) {
            Ok(()) => Ok(self),
            Err(_) => self.acquire_after_refusal(request),
        }
    }

    #[cold]
    fn acquire_after_refusal(self, request: Request) -> Result<Self> {
        let pool = self.pool;
        if request.urgency != Urgency::Needed || request.is_awaited {
            return Acquire::new(pool, request).block(self);
        }
        let mut held = Some(self);
        pool.with_turn(request.terms, |terms| {
            let state = held.take().unwrap_or_else(|| pool.lock());
            Acquire::new(pool, Request { terms, ..request }).block(state)
        })
    }

    /// As [`acquire`](Self::acquire), but for memory that the caller cannot do without. Whatever
    /// would refuse it, an abort included, it passes the limit instead.
    /// Also returns the bytes granted, which are fewer only if a counter would overflow.
    pub fn acquire_or_overdraw(self, request: Request) -> (Self, usize) {
        let pool = self.pool;
        let Request { node, bytes, memory_use, .. } = request;
        let terms = request.terms.reporting(Reporting::Never);
        if let Ok(state) = self.acquire(Request { terms, ..request }) {
            return (state, bytes);
        }
        // Whatever can be evicted keeps the overdraft small.
        let room = pool.lock().acquire(Request::free_room(node, bytes, terms));
        let mut state = room.unwrap_or_else(|_| pool.lock());
        let granted = state.ledger.overdraw(node, memory_use, bytes);
        state.fit_idle_pages_to_room();
        (state, granted)
    }

    #[inline]
    fn try_grant(&mut self, request: &Request, turn: Option<Turn>) -> Result<(), Shortfall> {
        self.ledger.try_grant(request.node, request.memory_use, request.bytes, turn)?;
        self.fit_idle_pages_to_room();
        Ok(())
    }

    #[inline]
    pub(super) fn fit_idle_pages_to_room(&mut self) {
        self.limit_idle_pages(self.ledger.free_in_store());
    }
}

/// One request on its way. Dropping it gives up its place, and leaves nothing behind.
pub(crate) struct Acquire<'a> {
    pool: &'a Arc<Pool>,
    request: Request,
    /// Its place in the ledger, from when it first has to wait.
    turn: Option<Turn>,
    /// When it first had to wait. Its patience runs from then at the latest.
    waiting_since: Option<Instant>,
    /// What this attempt has learnt of eviction. An attempt starts with nothing, or with what the
    /// eviction task that has just ended found out.
    evictor: Evictor,
    /// For a future: the eviction that a store's thread is doing for it.
    eviction_task: Option<Task<Evictor>>,
}

/// Who is running the state machine.
enum Driver<'a> {
    /// A thread, with the waker that it sleeps on once it has needed one.
    Thread(&'a mut Option<Arc<ThreadWaker>>),
    /// A future. Cloning a waker runs the caller's code, so this one was cloned before the lock.
    Future { account: &'a Arc<AccountInner>, waker: &'a mut Option<Waker> },
}

/// How far one hold of the state machine has got.
enum Outcome<'a> {
    Granted(PoolGuard<'a>),
    Refused(Error),
    /// It must ask again when it is woken, or at `wake_at`.
    Parked {
        state: PoolGuard<'a>,
        turn: Turn,
        wake_at: Option<Instant>,
    },
}

impl<'a> Acquire<'a> {
    pub fn new(pool: &'a Arc<Pool>, request: Request) -> Self {
        let evictor = Evictor::new(pool, request.terms, request.eviction);
        Self { pool, request, turn: None, waiting_since: None, evictor, eviction_task: None }
    }

    /// The blocking driver.
    #[cold]
    fn block(&mut self, mut state: PoolGuard<'a>) -> Result<PoolGuard<'a>> {
        let mut waker = None;
        loop {
            match self.advance(state, Driver::Thread(&mut waker)) {
                Outcome::Granted(state) => return Ok(state),
                Outcome::Refused(error) => return Err(error),
                Outcome::Parked { state: locked, wake_at, .. } => {
                    let waker = waker.as_ref().expect("parking has made it");
                    state = locked.unlocked(|| waker.block_until(wake_at)).0;
                }
            }
        }
    }

    /// The driver for a future, whose request is for `account`. In a store with no threads it does
    /// the disk work itself.
    pub fn poll(&mut self, account: &Arc<AccountInner>, waker: &Waker) -> Poll<Result<()>> {
        loop {
            let driver = Driver::Future { account, waker: &mut Some(waker.clone()) };
            match self.advance(self.pool.lock(), driver) {
                Outcome::Granted(_) => return Poll::Ready(Ok(())),
                Outcome::Refused(error) => return Poll::Ready(Err(error)),
                Outcome::Parked { wake_at: None, .. } => {}
                Outcome::Parked { state, turn, wake_at: Some(due) } => {
                    if state.start_timer(turn, due).is_err() {
                        // That has released the lock. The system has no thread for us, so
                        // the task must keep its own time.
                        waker.wake_by_ref();
                    }
                }
            }
            // An eviction that has ended already would wake nobody.
            if self
                .eviction_task
                .as_ref()
                .is_none_or(|task| task.wait(Wait::Wake(waker)).is_pending())
            {
                return Poll::Pending;
            }
        }
    }

    /// Runs the steps that the module's doc lists, until the request is granted, refused or parked.
    fn advance(&mut self, mut state: PoolGuard<'a>, driver: Driver<'_>) -> Outcome<'a> {
        state = state.watch_process(self.request.bytes);
        let has_evicted_in_background = self.begin_attempt(&mut state);
        let mut may_be_impossible = self.turn.is_none();
        let mut may_be_touched = true;
        loop {
            let Err(shortfall) = state.try_grant(&self.request, self.turn) else {
                self.finish(&mut state);
                return Outcome::Granted(state);
            };
            if std::mem::take(&mut may_be_impossible)
                && let Some(error) = self.impossible(&state)
            {
                return self.refuse(state, error);
            }

            if state.may_count_twice(&self.request, shortfall)
                && std::mem::take(&mut may_be_touched)
            {
                state = state.allow_for_touched(self.request.bytes);
                continue;
            }

            if shortfall.cause == Cause::Evictable {
                let pager = &mut self.evictor.index_pager;
                if matches!(driver, Driver::Thread(_))
                    && self.request.takes_from_paused()
                    && pager.should_trim(&state, shortfall.node)
                {
                    if would_block() {
                        return self.give_up(state);
                    }
                    state = pager.trim(state, shortfall.node, self.request.terms);
                    continue;
                }
                match self.evictor.evict_copied(&mut state, shortfall) {
                    Progress::Made => continue,
                    // Others keep taking the room that is made for it, and its time is up.
                    Progress::Needs(_) if has_evicted_in_background && self.is_past_deadline() => {}
                    Progress::Needs(_) if self.hand_over_eviction(&state, &driver, shortfall) => {
                        return self.park(state, driver, shortfall, WakeTimes::default());
                    }
                    Progress::Needs(_) if would_block() => return self.give_up(state),
                    Progress::Needs(work) => {
                        // A reservation that may wait takes its place in the queue from the start, so
                        // that the room which it is making does not go to a later one.
                        if matches!(self.request.urgency, Urgency::NeededBy(_)) {
                            let parking =
                                Parking { is_evicting: true, ..self.parking(&state, shortfall) };
                            self.turn = Some(state.ledger.park(self.turn, parking).0);
                        }
                        state = self.evictor.do_blocking(work, state, shortfall);
                        continue;
                    }
                    // Slack was spared in the hope that chunks would make way.
                    Progress::None if state.ledger.reclaim_slack() => continue,
                    Progress::None => {}
                }
            }
            self.eviction_task = None;
            // The ledger gives the deepest refusal, which may hide an abort further up.
            if self.request.memory_use.is_queued()
                && let Some(error) = state.ledger.abort_error(self.request.node)
            {
                return self.refuse(state, error);
            }

            if self.request.takes_from_paused() && !(self.turn.is_some() && self.is_past_deadline())
            {
                let may_have_room;
                (state, may_have_room) = state.take_back_from_paused(shortfall);
                if may_have_room {
                    self.evictor.retry_drops();
                    continue;
                }
            }
            if self.request.takes_from_paused()
                && !(self.turn.is_some() && self.is_past_deadline())
                && self.evictor.index_pager.may_make_room(&state, shortfall)
            {
                if self.hand_over_paging_out(&driver, shortfall) {
                    return self.park(state, driver, shortfall, WakeTimes::default());
                }
                if would_block() {
                    return self.give_up(state);
                }
                let Request { terms, .. } = self.request;
                state = self.evictor.index_pager.make_room(state, shortfall.node, terms);
                continue;
            }
            let outlook = match self.request.urgency {
                Urgency::Optional => RevocationOutlook::default(),
                _ => state.ledger.revoke_for(self.request.bytes, shortfall),
            };
            // A needed request has yet to wait, or to take its turn.
            let may_wait = matches!(self.request.urgency, Urgency::Needed | Urgency::NeededBy(_));
            if may_wait && matches!(driver, Driver::Thread(_)) && would_block() {
                return self.give_up(state);
            }
            if may_wait && let Some(answer) = self.answer_to_give(&state, outlook, shortfall) {
                let mut times = WakeTimes { deadline: self.own_deadline(), retry_at: None };
                if answer.stage == AnswerStage::NotBegun {
                    if self.hand_over_answer(&driver, &answer) {
                        return self.park(state, driver, shortfall, times);
                    }
                    state = state.unlocked(|| answer.give()).0;
                    continue;
                }
                if self.request.urgency == Urgency::Needed && matches!(driver, Driver::Thread(_)) {
                    state = state.unlocked(|| answer.wait()).0;
                    continue;
                }
                times.retry_at = Some(now() + RETRY_DURING_ANSWER);
                return self.park(state, driver, shortfall, times);
            }
            let Some(deadline) = self.wait_until(&state, outlook) else {
                self.finish(&mut state);
                let error = self.out_of_memory(&state, shortfall);
                return self.refuse(state, error);
            };
            if let Some(error) = self.must_answer_first(&state) {
                return self.refuse(state, error);
            }
            // One more pass over the chunks asks those that are pinned to wake us.
            if shortfall.cause == Cause::Evictable && self.evictor.start_watching_pins() {
                continue;
            }
            let retry_eviction_at =
                self.evictor.has_failed().then(|| now() + RETRY_AFTER_FAILED_EVICTION);
            let retry_at = outlook.ask_again_at.into_iter().chain(retry_eviction_at).min();
            let times = WakeTimes { deadline: deadline.instant(), retry_at };
            return self.park(state, driver, shortfall, times);
        }
    }

    /// Forgets the previous attempt. Returns whether a store's thread has ended an eviction since.
    fn begin_attempt(&mut self, state: &mut PoolGuard<'_>) -> bool {
        let Some(turn) = self.turn else { return false };
        state.ledger.resume(turn);
        self.evictor = Evictor::new(self.pool, self.request.terms, self.request.eviction);
        let Some(outcome) = self.eviction_task.as_ref().and_then(Task::outcome) else {
            return false;
        };
        self.eviction_task = None;
        match outcome {
            Ok(evictor) => self.evictor = evictor,
            Err(panic) => self.evictor.failed_write = Some(panic),
        }
        true
    }

    /// The error of a request that no eviction or wait could help.
    fn impossible(&self, state: &PoolGuard<'_>) -> Option<Error> {
        let Request { node, bytes, memory_use, urgency, .. } = self.request;
        match memory_use {
            MemoryUse::Reservation(holder) => (state.ledger.abort_error(node))
                .or_else(|| state.ledger.too_large(node, Some(holder), bytes)),
            _ if urgency == Urgency::Optional => None,
            _ => state.ledger.too_large(node, None, bytes),
        }
    }

    /// Has a store's thread make room for a future, unless one is at it already. Returns `false` if
    /// the driver must do that itself.
    fn hand_over_eviction(
        &mut self,
        state: &PoolGuard<'_>,
        driver: &Driver<'_>,
        shortfall: Shortfall,
    ) -> bool {
        let (Driver::Future { account, .. }, Some(jobs)) = (driver, &self.pool.jobs) else {
            return false;
        };
        if self.eviction_task.is_none() {
            // Room is made for all who have been promised it. Otherwise each would find that another
            // had taken what was evicted for it, and start over.
            let bytes = self.request.bytes.max(state.ledger.promised_bytes(shortfall.node));
            let request = Request::free_room(shortfall.node, bytes, self.request.terms);
            // The future may be dropped meanwhile, and the node must outlast the eviction.
            let account = Arc::clone(account);
            // It must not repeat a write that has just failed for us.
            let evictor = self.evictor.without_watching_pins();
            self.eviction_task = jobs.submit_needed(move |state| {
                let mut acquire = Acquire::new(state.pool, request);
                acquire.evictor = evictor;
                // The outcome does not matter here, since the waiter asks the ledger itself.
                drop(acquire.block(state));
                drop(account);
                acquire.evictor.clone()
            });
        }
        self.eviction_task.is_some()
    }

    /// As [`hand_over_eviction`](Self::hand_over_eviction), for paging out a node of an index.
    fn hand_over_paging_out(&mut self, driver: &Driver<'_>, shortfall: Shortfall) -> bool {
        let (Driver::Future { account, .. }, Some(jobs)) = (driver, &self.pool.jobs) else {
            return false;
        };
        let account = Arc::clone(account);
        let mut evictor = self.evictor.without_watching_pins();
        let terms = self.request.terms;
        self.eviction_task = jobs.submit_needed(move |state| {
            drop(evictor.index_pager.make_room(state, shortfall.node, terms));
            drop(account);
            evictor
        });
        self.eviction_task.is_some()
    }

    /// The answer of an idle holder that this request can count on, without that holder's owner.
    fn answer_to_give(
        &self,
        state: &PoolGuard<'_>,
        outlook: RevocationOutlook,
        shortfall: Shortfall,
    ) -> Option<DueAnswer> {
        if outlook.last_asked_at.is_none() || self.is_past_deadline() {
            return None;
        }
        state.due_answer(shortfall.node)
    }

    /// Has a store's thread give an answer for a future, which waits for that as for an eviction.
    /// Returns `false` if the driver must do it itself.
    fn hand_over_answer(&mut self, driver: &Driver<'_>, answer: &DueAnswer) -> bool {
        let (Driver::Future { .. }, Some(jobs)) = (driver, &self.pool.jobs) else { return false };
        let answer = answer.clone();
        let evictor = self.evictor.without_watching_pins();
        self.eviction_task = jobs.submit_needed(move |state| {
            drop(state);
            answer.give();
            evictor
        });
        self.eviction_task.is_some()
    }

    /// The deadline that the caller gave, if any.
    fn own_deadline(&self) -> Option<Instant> {
        match self.request.urgency {
            Urgency::NeededBy(deadline) => deadline,
            _ => None,
        }
    }

    fn is_past_deadline(&self) -> bool {
        self.own_deadline().is_some_and(|deadline| now() >= deadline)
    }

    /// `None` if the request must be refused now. Otherwise the deadline of its wait.
    fn wait_until(
        &mut self,
        state: &PoolGuard<'_>,
        outlook: RevocationOutlook,
    ) -> Option<Deadline> {
        let deadline = match self.request.urgency {
            Urgency::Optional | Urgency::Immediate => return None,
            Urgency::NeededBy(deadline) => deadline.map_or(Deadline::Never, Deadline::At),
            // The holder may be waiting at the gate, so a step waits for its answer outside.
            Urgency::Needed if StepGate::is_thread_inside() => return None,
            Urgency::Needed => {
                let asked_at = outlook.last_asked_at?;
                let waiting_since = *self.waiting_since.get_or_insert_with(now);
                Deadline::for_answer(asked_at, waiting_since, state.ledger.revocation_patience())
            }
        };
        (!deadline.has_passed()).then_some(deadline)
    }

    /// A reservation must not wait while its own account is asked for memory: it might be waiting
    /// for someone who is waiting for it.
    fn must_answer_first(&self, state: &PoolGuard<'_>) -> Option<Error> {
        let Request { node, memory_use, .. } = self.request;
        (matches!(memory_use, MemoryUse::Reservation(_)) && state.ledger.owes_an_answer(node)).then(
            || {
                let path = state.ledger.path_name(node);
                let message =
                    format!("{path} must give revocable memory back before it waits for more");
                Error::new(ErrorKind::Revoked, message)
            },
        )
    }

    fn park(
        &mut self,
        mut state: PoolGuard<'a>,
        driver: Driver<'_>,
        shortfall: Shortfall,
        times: WakeTimes,
    ) -> Outcome<'a> {
        let waker = match driver {
            Driver::Thread(waker) => waker.get_or_insert_default().clone().into(),
            Driver::Future { waker, .. } => waker.take().expect("each poll parks once"),
        };
        let parking = Parking {
            is_evicting: self.eviction_task.is_some(),
            waker: Some(waker),
            times,
            ..self.parking(&state, shortfall)
        };
        let (turn, wake_at) = state.ledger.park(self.turn, parking);
        self.turn = Some(turn);
        Outcome::Parked { state, turn, wake_at }
    }

    fn parking(&self, state: &PoolGuard<'_>, shortfall: Shortfall) -> Parking {
        let Request { node, memory_use, bytes, .. } = self.request;
        let reclaimable_bytes = match shortfall.cause {
            Cause::Unevictable => {
                state.paused.most_freed_bytes() + state.pageable_index_bytes(shortfall.node)
            }
            _ => 0,
        };
        let times = WakeTimes::default();
        Parking {
            node,
            memory_use,
            bytes,
            shortfall,
            reclaimable_bytes,
            is_evicting: false,
            waker: None,
            times,
        }
    }

    fn out_of_memory(&mut self, state: &PoolGuard<'_>, shortfall: Shortfall) -> Error {
        let Request { node, bytes, urgency, .. } = self.request;
        if let Some(error) = self.evictor.failed_write.clone()
            && shortfall.cause == Cause::Evictable
        {
            return error;
        }
        if let Some(error) = self.evictor.index_pager.failed_write.clone()
            && self.evictor.index_pager.could_have_made_room(state, shortfall)
        {
            return error;
        }
        // Naming the holders costs a pass over the accounts, and nobody reads this error.
        if urgency == Urgency::Optional {
            return Error::new(ErrorKind::OutOfMemory, "there is no memory to spare");
        }
        let why_not_evicted = match self.pool.disk {
            Some(_) => "the rest is pinned or cannot spill",
            None => "spilling is turned off",
        };
        state.ledger.refusal(node, bytes, shortfall, why_not_evicted)
    }

    /// Ends a request whose thread must not block. The error says how much it asked for.
    fn give_up(&mut self, state: PoolGuard<'_>) -> Outcome<'a> {
        let shortage = MemoryShortage {
            requested: self.request.bytes,
            account: String::new(),
            limiting_account: String::new(),
            limit: 0,
            largest_holders: Vec::new(),
        };
        self.refuse(state, would_block_error().with_shortage(shortage))
    }

    fn refuse(&mut self, mut state: PoolGuard<'_>, error: Error) -> Outcome<'a> {
        self.finish(&mut state);
        drop(state);
        if self.request.urgency != Urgency::Optional {
            self.pool.report_refusal(&error, self.request.terms);
        }
        Outcome::Refused(error)
    }

    /// Takes away every trace of the request's waiting.
    fn finish(&mut self, state: &mut PoolGuard<'_>) {
        self.eviction_task = None;
        if let Some(turn) = self.turn.take() {
            state.ledger.stop_waiting(turn);
            state.stop_timer_if_idle();
        }
        state.unwatch_pins_if_unwanted();
    }
}

impl Drop for Acquire<'_> {
    fn drop(&mut self) {
        if self.turn.is_some() {
            self.finish(&mut self.pool.lock());
        }
    }
}

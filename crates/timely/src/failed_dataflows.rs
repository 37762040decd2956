//! The list of this worker's dataflows that can never finish, because a replay in them has failed.
//!
//! A failed replay never ends its stream, so the operators downstream never finish either. Whoever
//! waits for one of those must learn of the failure, or would wait for ever. The replay therefore
//! marks its dataflow here, and `Outcome::wait` looks for a mark between steps.
//!
//! Timely gives operators no state in common, but a worker has its thread to itself. So the list is
//! thread-local, and needs no lock.

use forebay::Error;
use std::cell::RefCell;
use std::rc::{Rc, Weak};

thread_local! {
    static MARKS: RefCell<Vec<Weak<FailureMark>>> = const { RefCell::new(Vec::new()) };
}

/// Marks a dataflow as failed, until the mark is dropped.
///
/// The list holds marks weakly, and one of the dataflow's own operators keeps this alive. So it
/// goes with the dataflow, and a later worker on this thread, which reuses the indexes, does not
/// see it.
pub(crate) struct FailureMark {
    dataflow: usize,
    cause: Error,
}

/// Marks the dataflow with this index as failed. The caller must keep the result in that dataflow.
pub(crate) fn mark(dataflow: usize, cause: Error) -> Rc<FailureMark> {
    let mark = Rc::new(FailureMark { dataflow, cause });
    MARKS.with_borrow_mut(|marks| {
        marks.retain(|mark| mark.strong_count() > 0);
        marks.push(Rc::downgrade(&mark));
    });
    mark
}

/// Returns the error that keeps the dataflow with this index from finishing, if it is marked.
pub(crate) fn cause(dataflow: usize) -> Option<Error> {
    MARKS.with_borrow(|marks| {
        let mut live = marks.iter().filter_map(Weak::upgrade);
        live.find(|mark| mark.dataflow == dataflow).map(|mark| mark.cause.clone())
    })
}

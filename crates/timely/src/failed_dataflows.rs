//! The dataflows of this worker that can never finish, because a replay in them has failed.
//!
//! Whoever waits for another operator of such a dataflow must learn of it, or would wait for ever.
//! Timely gives operators no state in common, but a worker has its thread to itself.

use forebay::Error;
use std::cell::RefCell;
use std::rc::{Rc, Weak};

thread_local! {
    static STRANDED: RefCell<Vec<Weak<Stranded>>> = const { RefCell::new(Vec::new()) };
}

/// Marks a dataflow for as long as it lives. One of that dataflow's operators keeps it, so that the
/// mark cannot pass to a later worker on the same thread.
pub(crate) struct Stranded {
    dataflow: usize,
    cause: Error,
}

/// Marks the dataflow with this index.
pub(crate) fn mark(dataflow: usize, cause: Error) -> Rc<Stranded> {
    let mark = Rc::new(Stranded { dataflow, cause });
    STRANDED.with_borrow_mut(|marks| {
        marks.retain(|mark| mark.strong_count() > 0);
        marks.push(Rc::downgrade(&mark));
    });
    mark
}

/// Why the dataflow with this index cannot finish, if it is marked.
pub(crate) fn cause(dataflow: usize) -> Option<Error> {
    STRANDED.with_borrow(|marks| {
        let mut live = marks.iter().filter_map(Weak::upgrade);
        live.find(|mark| mark.dataflow == dataflow).map(|mark| mark.cause.clone())
    })
}

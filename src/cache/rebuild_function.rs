//! Calling and dropping a dataset's rebuild function, however long its lineage is.
//!
//! An iterative job makes a chain of datasets, each with a function that reads the one before, and
//! owns it. Both calling and dropping the last then recurse through the whole chain.
//!
//! - A call cannot be made a loop, since the recursion runs through the caller's code. So once
//!   calls are nested deeply, the next one moves to a new thread for the sake of its stack, and the
//!   old thread waits for it.
//! - A drop can. The outermost one keeps a list, and those within it only add to that.

use super::draft::PartitionDraft;
use super::partition::Partition;
use crate::error::{Error, Result};
use crate::pool::check_may_block;
use crate::pool::wait_graph;
use crate::sync::outside_attempt;
use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;

/// Nested calls on a reader's own thread: 32 KiB for each, of the 2 MiB that Rust gives a thread.
const CALLS_ON_READER: usize = 64;
/// Nested calls on each further thread.
const CALLS_ON_HELPER: usize = 512;
/// 64 KiB for each call. Only the pages that are touched take memory.
const HELPER_STACK_BYTES: usize = 32 << 20;

/// Fills a draft with the partition of this index, and publishes it.
type BoxedFunction = Box<dyn Fn(usize, PartitionDraft) -> Result<Partition> + Send + Sync>;

thread_local! {
    /// How many more calls may nest on this thread's stack.
    static CALLS_LEFT: Cell<usize> = const { Cell::new(CALLS_ON_READER) };

    /// What the outermost drop on this thread has yet to drop, if one is under way. It has no
    /// destructor, so it still works for a dataset that another thread-local drops as the thread
    /// ends.
    static PENDING_DROPS: ManuallyDrop<RefCell<Option<Vec<BoxedFunction>>>> =
        const { ManuallyDrop::new(RefCell::new(None)) };
}

/// The user's rebuild function. It is `None` only while it drops.
pub(crate) struct RebuildFunction(Option<BoxedFunction>);

impl RebuildFunction {
    pub fn new(
        function: impl Fn(usize, PartitionDraft) -> Result<Partition> + Send + Sync + 'static,
    ) -> Self {
        Self(Some(Box::new(function)))
    }

    /// Runs the function for partition `index`, on a helper thread if this one's stack is too deep.
    pub(super) fn call(&self, index: usize, draft: PartitionDraft) -> Result<Partition> {
        check_may_block()?;
        let Some(_nested) = NestedCall::enter() else { return self.call_on_helper(index, draft) };
        self.0.as_ref().expect("it is taken only by `drop`")(index, draft)
    }

    /// Continues the chain on a new thread, and blocks until that ends. A panic there is resumed
    /// here.
    fn call_on_helper(&self, index: usize, draft: PartitionDraft) -> Result<Partition> {
        let reader = wait_graph::current_actor();
        let continue_chain = move || {
            // The helper acts in the reader's name, so that a rebuild which comes to need one of
            // the reader's own is still seen as a cycle.
            CALLS_LEFT.set(CALLS_ON_HELPER);
            wait_graph::act_for(reader, || self.call(index, draft))
        };
        std::thread::scope(|scope| {
            let helper = std::thread::Builder::new()
                .name("forebay-rebuild".into())
                .stack_size(HELPER_STACK_BYTES)
                .spawn_scoped(scope, continue_chain)
                .map_err(|cause| Error::io("start a thread for a long chain of rebuilds", cause))?;
            helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }
}

/// Counts one call against the current thread's stack, until it drops.
struct NestedCall;

impl NestedCall {
    /// `None` if this thread's stack has no room for another call.
    fn enter() -> Option<Self> {
        CALLS_LEFT.set(CALLS_LEFT.get().checked_sub(1)?);
        Some(Self)
    }
}

impl Drop for NestedCall {
    fn drop(&mut self) {
        CALLS_LEFT.set(CALLS_LEFT.get() + 1);
    }
}

impl Drop for RebuildFunction {
    fn drop(&mut self) {
        let is_outermost = PENDING_DROPS.with(|pending| {
            let mut pending = pending.borrow_mut();
            let is_outermost = pending.is_none();
            pending.get_or_insert_default().extend(self.0.take());
            is_outermost
        });
        if is_outermost {
            let _even_after_a_panic = FinishDrops;
            drop_pending();
        }
    }
}

/// Drops the listed functions one by one. Each may add more, so the list is not borrowed meanwhile.
fn drop_pending() {
    while let Some(function) = PENDING_DROPS.with(|pending| pending.borrow_mut().as_mut()?.pop()) {
        outside_attempt(|| drop(function));
    }
}

/// Ends the outermost drop, after whatever a panic in a captured value's destructor has left over.
struct FinishDrops;

impl Drop for FinishDrops {
    fn drop(&mut self) {
        drop_pending();
        PENDING_DROPS.with(|pending| pending.take());
    }
}

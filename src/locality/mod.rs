//! Where a partition is, and where a task that reads it should run.
//!
//! An [`Executor`] identifies one run of one store. A [`Ticket`] names a partition on an executor,
//! and a scheduler turns the tickets of a task's inputs into a [`Placement`].
//!
//! All three are plain data with no memory address in them, so they mean the same in any process.
//! Nothing here locks, waits or does I/O.

mod executor;
mod placement;
mod ticket;

pub use executor::Executor;
pub use placement::Placement;
pub use ticket::Ticket;

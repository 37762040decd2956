//! Executors, tickets and placement: plain data, with no address in it.

mod executor;
mod placement;
mod ticket;

pub use executor::Executor;
pub use placement::Placement;
pub use ticket::Ticket;

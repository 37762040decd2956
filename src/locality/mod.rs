//! Executors and tickets: plain data, with no address in it.

mod executor;
mod ticket;

pub use executor::Executor;
pub use ticket::Ticket;

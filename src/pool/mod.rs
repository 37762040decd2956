//! Chunks: pinning, evicting, reloading and reading ahead.

mod builder;
mod chunk;
mod core;
mod counters;
mod evict;
mod fetch;
mod frame;
mod headroom;
mod in_flight;
mod load;
mod pin;
mod policy;
mod reclaim;
mod record;
#[cfg(test)]
mod recount;
mod refusal;
mod sizing;
mod state;
mod terms;
mod workers;
mod write;

pub(crate) use self::core::{AccountInner, DropKey, Dropper, EvictionAction, Pool};
pub use builder::ChunkBuilder;
pub use chunk::Chunk;
pub(crate) use counters::{ActiveWriter, StoreLoans};
pub(crate) use fetch::{Fetch, ReadAheadWindow};
pub(crate) use headroom::HeadroomClaim;
pub use pin::Pin;
pub(crate) use reclaim::Refused;
pub(crate) use record::RECORD_BYTES;
pub(crate) use refusal::tentatively;
pub(crate) use sizing::Sizing;
pub(crate) use terms::{Reporting, Terms};
pub(crate) use workers::{Errand, JobQueue};

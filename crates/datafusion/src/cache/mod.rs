//! Caches of a plan's rows, filled on first use.

mod factory;
mod fill;
mod provider;

pub use factory::ForebayCache;
pub use provider::CachedTable;

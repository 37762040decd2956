//! The plan nodes that fill and read caches, and how they travel.

mod circling;
mod codec;
mod fill;
mod node;
mod scan;
mod skipped;

pub use circling::Circling;
pub use codec::{CacheDefinition, LogicalCodec, PhysicalCodec};
pub use fill::{Fill, receipts};
pub use node::{Node, Role};
pub use scan::{TicketScan, fills_read, tickets_read};
pub use skipped::Skipped;

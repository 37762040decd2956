//! Forebay's nodes in Ballista's plans, and the codecs that carry them between processes.
//!
//! A *fill* is one run of a cache's plan. [`FillWriter`] stores its rows on the executors, and
//! [`TicketScan`] reads them back. Like every physical node of this crate, each is a
//! [`UnaryOperator`] inside a [`UnaryExec`], which supplies DataFusion's boilerplate.
//!
//! [`FileETags`] carries the versions of remote files. [`SkippedBranch`] and [`PlannerLoopDetector`] each work around a fault in Ballista.

mod codec;
mod e_tags;
mod fill;
mod planner_loop;
mod scan;
mod skipped;
mod unary;

pub use codec::{CacheDefinition, LogicalCodec, PhysicalCodec};
pub use e_tags::{FileETags, attach_e_tags, remote_scans, restore_e_tags};
pub use fill::{FillWriter, parse_receipts};
pub use planner_loop::{PlannerLoopDetector, config_after_planner_loop};
pub use scan::{ScannedFill, TicketScan, collect_fills_read, tickets_read};
pub use skipped::SkippedBranch;
pub use unary::{UnaryExec, UnaryOperator};

//! Joins, sorts, windows and distinct aggregates that keep to the budget.
//!
//! Some of DataFusion's operators cannot spill, or hold memory that they do not tell its memory
//! pool about. [`ForebayOperators`] (in `rule`) wraps each of them in a node that looks the same to
//! the planner and runs one of these instead:
//!
//! | Module | Replaces | With the help of |
//! |---|---|---|
//! | `hash_join` | `HashJoinExec` | `in_memory_join` if the build side fits; otherwise `merge_join`, `merge_filter` and `probe_order` |
//! | `nested_loop` | `NestedLoopJoinExec` | `build_block` |
//! | `sort` | `SortExec` | Forebay's sorter |
//! | `window` | `WindowAggExec` | `window_totals` |
//!
//! They share `workspace` (where their buffers are charged), `stream_input` (which lets one of
//! DataFusion's operators read a stream of ours) and `once_per_run` (a build side for all
//! partitions). `distinct` and `dynamic_filters` only rewrite plans.
//!
//! A partition here is one of a plan's parallel streams, and not a dataset's. These operators run
//! on Tokio's threads, and block them on the disk in two cases: when a request to the memory pool
//! has to evict, and when a sorter, a queue or a writer of stored rows spills.

mod build_block;
mod distinct;
mod dynamic_filters;
mod hash_join;
mod in_memory_join;
mod merge_filter;
mod merge_join;
mod nested_loop;
mod once_per_run;
mod probe_order;
mod rule;
mod sort;
mod stream_input;
mod window;
mod window_totals;
mod workspace;

pub use distinct::ForebayDistinct;
pub use rule::ForebayOperators;

//! Operators that keep to the budget.
//!
//! Some of DataFusion's operators cannot spill, or hold memory that they do not tell its memory
//! pool about. [`ForebayOperators`] (in `rule`) wraps each of them in a node that looks the same to
//! the planner and runs one of these instead:
//!
//! | Module | Replaces |
//! |---|---|
//! | `hash_join` | `HashJoinExec` |
//! | `nested_loop` | `NestedLoopJoinExec` and `CrossJoinExec` |
//! | `sort`, `top_k` | `SortExec`, without a limit and with one |
//! | `window` | `WindowAggExec`, and a `BoundedWindowAggExec` that may keep many rows |
//! | `aggregate` | An `AggregateExec` that is a final stage, or whose aggregates keep their values |
//! | `recursion`, with `seen_rows` | `RecursiveQueryExec` |
//! | `file_writer` | A `DataSinkExec` that writes files |
//! | `scan_by_page` | A `DataSourceExec` whose Parquet row groups may be too large to read at once |
//!
//! | They share | For |
//! |---|---|
//! | `build_block`, `gathered_rows` | Keeping rows in memory for as long as the memory pool grants that |
//! | `runs` | Finding adjacent rows with equal keys |
//! | `once_per_run` | A build side for all partitions |
//!
//! `distinct`, `dynamic_filters`, `grouped_joins`, `limited_windows` and `wide_scans` only rewrite plans.
//!
//! A partition here is one of a plan's parallel streams, and not a dataset's. These operators run on Tokio's
//! threads, and their buffers on the store's. Only a request to the memory pool that has to evict blocks
//! one of Tokio's on the disk.

mod aggregate;
mod build_block;
mod distinct;
mod dynamic_filters;
mod file_writer;
mod gathered_rows;
mod grouped_joins;
mod hash_join;
mod key_types;
mod limited_windows;
mod nested_loop;
mod once_per_run;
mod ordered_keys;
mod recursion;
mod rule;
mod runs;
mod scan_by_page;
mod seen_rows;
mod sort;
mod top_k;
mod wide_scans;
mod window;

pub use distinct::ForebayDistinct;
pub use grouped_joins::GroupedJoins;
pub use once_per_run::OncePerRun;
pub use rule::ForebayOperators;

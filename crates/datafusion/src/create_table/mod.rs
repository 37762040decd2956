//! `CREATE TABLE`, with the rows in the store.
//!
//! DataFusion's session runs that statement itself. It collects the query's result, makes a `MemTable` of the
//! batches, and registers that. No extension point is told that the query is for a table, so there are two ways in.
//!
//! [`run_statement`] takes the statement before the session sees it, and writes the rows straight to a table.
//!
//! A statement that the session does get goes like this:
//!
//! 1. `guess` recognises its query by the calls that come before it.
//! 2. `collect` writes the result to a table. The guess could be wrong, so the caller still gets every row
//!    (`callers_copy`): on the heap if the budget has room, and otherwise read back (`pieces`, `wide_structs`) into a file that is mapped but
//!    not read (`mapped`).
//! 3. `catalog` sees the `MemTable` being registered. If that has exactly those batches (`written`), it registers the
//!    table instead, and the batches and their file go.

mod callers_copy;
mod catalog;
mod collect;
mod guess;
mod mapped;
mod own_rows;
mod pieces;
mod statement;
mod wide_structs;
mod written;

pub use catalog::watched;
pub use collect::CollectingPlanner;
pub use guess::WatchForCreateTable;
pub use statement::run_statement;

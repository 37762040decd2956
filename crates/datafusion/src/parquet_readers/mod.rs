//! Keeps the readers of Parquet files within the budget.
//!
//! DataFusion's reader fetches all that it needs of a row group at once. It also has a decoded page, a dictionary and a
//! decompressor for every column that it reads, and tells no pool of those. So a plan gets only as many readers as fit.
//! A row group that is too large for one is read page by page, and if even a page of each column is too much, in several passes.
//!
//! [`crate::strands`] says what a *leaf* and a *strand* are. A leaf's *chunk* is its part of a row group.
//!
//! | File | Job |
//! |---|---|
//! | `scan` | What a scan's readers are likely to take, and may take |
//! | `by_page` | Choosing between DataFusion's reader and ours, for each file |
//! | `large_file` | Ours: filtering, reading and projecting one row group after another |
//! | `adapted` | The scan's expressions in terms of one file's columns |
//! | `selections` | Which rows are read |
//! | `leaves` | Which leaves are read |
//! | `sizes` | What reading them takes |
//! | `passes` | Which leaves each pass reads |
//! | `spilled_passes`, `sealing` | Keeping a pass until the last is read |
//! | `decoding`, `windows` | Running Parquet's decoder on a few pages at a time |
//! | `opening` | Driving DataFusion's reader of one file |
//! | `shared_file` | One footer and one count of bytes for all the reads of a file |

mod adapted;
mod by_page;
mod decoding;
mod large_file;
mod leaves;
mod opening;
mod passes;
mod scan;
mod sealing;
mod selections;
mod shared_file;
mod sizes;
mod spilled_passes;
mod windows;

pub use by_page::ByPageReader;
pub use opening::FileOpening;
pub use scan::{ParquetScan, READERS_DIVISOR, UNCHARGED_READERS_BYTES, columns_read, may_decrypt};

//! Keeps DataFusion's readers of Parquet files within the budget.
//!
//! A reader fetches all that it needs of a row group at once. It also has a decoded page, a dictionary and a decompressor
//! for every column that it reads, and tells no pool of those. So a plan gets only as many readers as fit, and a
//! row group that is too large for one is read in several passes.
//!
//! | File | Job |
//! |---|---|
//! | `scan` | What a scan's readers are likely to take, and may take |
//! | `by_column` | Reading a row group in passes, and putting its rows together again |
//! | `inputs`, `passes` | Which parts of the projection each pass reads |
//! | `selections` | Which rows they read |
//! | `opening` | Driving DataFusion's reader of one file |
//! | `shared_file` | One footer and one count of bytes for all the passes over a file |

mod by_column;
mod inputs;
mod opening;
mod passes;
mod scan;
mod selections;
mod shared_file;

pub use by_column::ByColumnReader;
pub use opening::FileOpening;
pub use scan::{ParquetScan, READERS_DIVISOR, columns_read, may_decrypt};

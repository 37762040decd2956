//! The disk that chunks spill to: files with no name, and the extents in them.
//!
//! The pool decides what to spill and when. This module takes the bytes, finds them a place, and
//! reads them back. It knows nothing of chunks or accounts, and starts no thread: all I/O blocks
//! the thread that asks for it.
//!
//! | File | Job |
//! |---|---|
//! | `disk` | [`Disk`], the pool's way in: writes, reads and checksums over one or more files |
//! | `extent` | How a place on the disk is named |
//! | `allocation` | Which ranges of each file are in use, and giving unused ones back to the system |
//! | `indexed` | The extents that only pages on the disk know of |
//! | `limits` | How far the files may grow: the quota, or else the rule in `free_space` |
//! | `free_space` | How much of a disk is left to other programs |
//! | `file` | The [`SpillFile`] trait, and the temporary file that implements it |
//! | `folder` | Where that file goes when the caller names no folder |

mod allocation;
mod disk;
mod extent;
mod file;
mod folder;
mod free_space;
mod indexed;
mod limits;
#[cfg(test)]
mod tests;

pub(crate) use disk::{Disk, FileOrigin, SpillTarget, write_all};
pub(crate) use extent::{Extent, padded_len};
pub use file::{BLOCK, SpillFile, TempSpillFile};
pub use folder::default_spill_dir;
pub(crate) use folder::{DefaultFolders, DefaultSpill, open_spill_file};
pub use free_space::DiskSpace;
pub(crate) use indexed::DiskRange;

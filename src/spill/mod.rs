//! Extents in unnamed files: direct I/O, checksums and the quota.

mod disk;
mod file;
mod folder;
mod free_space;
#[cfg(test)]
mod tests;

pub(crate) use disk::{Disk, Extent, FileOrigin, SpillTarget, padded_len};
pub use file::{BLOCK, SpillFile, TempSpillFile};
pub use folder::default_spill_dir;
pub(crate) use folder::{DefaultFolders, DefaultSpill, open_spill_file};
pub use free_space::DiskSpace;

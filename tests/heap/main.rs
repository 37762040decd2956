//! Tests that hold Forebay's figures against the memory that the process really uses.
//!
//! They have a binary of their own because it replaces the global allocator with one that counts.
//! That allocator never grows a block in place, which would slow every other test.

#[path = "../support/allocator.rs"]
mod allocator;
#[cfg(feature = "arrow")]
mod buffers;
#[cfg(feature = "derive")]
mod footprint;
mod grouper;
#[cfg(target_os = "linux")]
mod process_limit;
#[path = "../support/mod.rs"]
mod support;
#[cfg(target_os = "linux")]
mod system;
#[cfg(all(target_os = "linux", feature = "arrow"))]
mod table_writers;
#[cfg(target_os = "linux")]
mod working_memory;

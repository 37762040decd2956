//! Pages from the operating system: mapping, recycling and returning them.

mod available;
mod cgroup;
mod heap;
mod poison;
mod runs;
mod slots;
mod space;

pub(crate) use available::available_memory;
pub(crate) use heap::{Heap, Pages};
pub(crate) use slots::{Slot, Slots};
pub(crate) use space::Space;

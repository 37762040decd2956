//! Pages from the operating system: mapping, recycling and returning them.

mod heap;
mod runs;
mod slots;
mod space;
mod sys;

pub(crate) use heap::{Heap, Pages};
pub(crate) use slots::{Slot, Slots};
pub(crate) use space::Space;
pub(crate) use sys::available_memory;

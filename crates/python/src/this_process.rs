//! Keeps a handle to the process that made it.
//!
//! A child that `fork` makes has a copy of each handle, but none of the store's threads, and any of the
//! store's locks may have been held at that moment. So the child may neither use a handle nor drop it.

use crate::errors::{Failure, Result};
use std::process;

pub struct ThisProcess<T> {
    /// It is `None` only while this drops.
    value: Option<T>,
    process_id: u32,
}

impl<T> ThisProcess<T> {
    pub fn new(value: T) -> Self {
        Self { value: Some(value), process_id: process::id() }
    }

    pub fn get(&self) -> Result<&T> {
        self.value.as_ref().filter(|_| self.process_id == process::id()).ok_or_else(|| {
            let message = "this belongs to the process that this one was forked from. \
                           Open a new Store here, and bring tables over with export and import_table";
            Failure::Ours("ForkError", message.into())
        })
    }
}

impl<T> Drop for ThisProcess<T> {
    fn drop(&mut self) {
        if self.process_id != process::id() {
            std::mem::forget(self.value.take());
        }
    }
}

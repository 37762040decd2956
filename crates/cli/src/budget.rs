//! The options that set up a store.

use std::{env, path::PathBuf};

use anyhow::{Context, Result};
use bytesize::ByteSize;
use forebay::Store;

/// How much memory a command may use, and where the rest goes.
#[derive(clap::Args)]
pub struct Budget {
    /// The memory budget, such as 512MiB or 2GB
    #[arg(long, value_name = "SIZE", default_value = "256MiB")]
    memory: ByteSize,

    /// A folder to spill to; repeat it to use several [default: the temporary folder, or /var/tmp if that is in memory]
    #[arg(long, value_name = "DIR")]
    spill_dir: Vec<PathBuf>,
}

impl Budget {
    /// Fails if the budget is more than this machine can address.
    pub fn bytes(&self) -> Result<usize> {
        usize::try_from(self.memory.as_u64()).context("--memory is too large")
    }

    /// Fails if the budget is under the minimum or a spill folder cannot be written.
    pub fn open_store(&self) -> Result<Store> {
        let builder = Store::builder().memory(self.bytes()?);
        let store = self.spill_dir.iter().fold(builder, |it, dir| it.spill_dir(dir)).build()?;
        store.warnings().iter().for_each(|warning| eprintln!("warning: {warning}"));
        Ok(store)
    }

    /// Where the command's own temporary files go.
    pub fn scratch_dir(&self) -> PathBuf {
        // With no folder on a disk the store has warned, and most inputs need no scratch at all.
        let default = || forebay::default_spill_dir().unwrap_or_else(|_| env::temp_dir());
        self.spill_dir.first().cloned().unwrap_or_else(default)
    }
}

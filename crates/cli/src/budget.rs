//! The options that both subcommands take to set up their store: `--memory` and `--spill-dir`.

use std::{env, path::PathBuf};

use anyhow::{Context, Result};
use bytesize::ByteSize;
use forebay::Store;

/// How much memory a command may use, and where the rest goes.
#[derive(clap::Args)]
pub struct BudgetArgs {
    /// The memory budget, such as 512MiB or 2GB
    #[arg(long, value_name = "SIZE", default_value = "256MiB")]
    memory: ByteSize,

    /// A folder to spill to; repeat it to use several [default: the temporary folder, or /var/tmp if that is in memory]
    #[arg(long, value_name = "DIR")]
    spill_dir: Vec<PathBuf>,
}

impl BudgetArgs {
    /// Returns the budget in bytes. Fails if that is more than this machine can address.
    pub fn bytes(&self) -> Result<usize> {
        usize::try_from(self.memory.as_u64()).context("--memory is too large")
    }

    /// Opens a store with this budget and these spill folders, and prints its warnings.
    ///
    /// Fails if the budget is under the minimum or a spill folder cannot be written.
    pub fn open_store(&self) -> Result<Store> {
        let mut builder = Store::builder().memory(self.bytes()?);
        for dir in &self.spill_dir {
            builder = builder.spill_dir(dir);
        }
        let store = builder.build()?;
        store.warnings().iter().for_each(|warning| eprintln!("warning: {warning}"));
        Ok(store)
    }

    /// Returns the folder for the command's own temporary files, which is the first spill folder.
    pub fn scratch_dir(&self) -> PathBuf {
        // If no default folder is on a disk, fall back to the temporary folder and do not fail. The
        // store has already warned about it, and most inputs need no scratch file at all.
        let default = || forebay::default_spill_dir().unwrap_or_else(|_| env::temp_dir());
        self.spill_dir.first().cloned().unwrap_or_else(default)
    }
}

//! The identity of a store, as a scheduler sees it.
//!
//! An executor has a name, which the engine chooses and which survives a restart, and an
//! *incarnation*, a random number that does not. Comparing both tells a ticket for another executor
//! from one whose data was lost in a restart.

use crate::error::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::hash::{BuildHasher, RandomState};

/// The longest name that a store takes, in bytes. Every ticket carries it.
const MAX_NAME_BYTES: usize = 1024;

/// One run of one executor. The name survives a restart, and the incarnation does not.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Executor {
    pub(crate) name: String,
    incarnation: u64,
}

impl Executor {
    /// An identity from its parts, for a scheduler that has been told them.
    pub fn new(name: impl Into<String>, incarnation: u64) -> Self {
        Self { name: name.into(), incarnation }
    }

    /// The identity of a store that is being built. Without a `name`, one is made up.
    pub(crate) fn new_incarnation(name: Option<String>) -> Result<Self> {
        // The process id tells forked children apart, which share the hasher's random keys.
        let incarnation = RandomState::new().hash_one(std::process::id());
        let name = name.unwrap_or_else(|| format!("executor-{incarnation:016x}"));
        if name.len() > MAX_NAME_BYTES {
            return Err(Error::new(
                ErrorKind::InvalidInput,
                format!("an executor's name is at most {MAX_NAME_BYTES} bytes"),
            ));
        }
        Ok(Self { name, incarnation })
    }

    /// The name that its store was built with.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Random for each store. A later one need not be larger.
    pub fn incarnation(&self) -> u64 {
        self.incarnation
    }
}

impl fmt::Display for Executor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "executor {:?}", self.name)
    }
}
